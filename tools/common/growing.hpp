// The lines that keep more at each step, which are pointed out although nothing may have failed.
#pragma once

#include "tools/common/traces.hpp"
#include "tracer/diagnosis/tensor_lines.hpp"

namespace cuguard {

struct Growing {
    PoolKind kind{};
    int device = 0;
    uint64_t bytes = 0;    ///< how much they have gained
    uint64_t tensors = 0;  ///< and how many tensors
    uint64_t steps = 0;
    uint64_t per_step = 0;
    std::vector<TensorLine> lines;  ///< largest first; empty if the trace no longer tells
};

/// Empty unless the growth is worth a user's attention.
std::optional<Growing> growing_in(const Trace& trace, const PoolSummary& pool, const FrameNamer& namer);

}  // namespace cuguard
