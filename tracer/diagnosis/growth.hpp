// Which of a pool's tensors are piling up from step to step.
#pragma once

#include "tracer/trace/pools.hpp"

namespace cuguard {

/// The statements that keep more at each step, taken together.
struct Growth {
    std::vector<TensorSite> sites;  ///< theirs
    uint64_t bytes = 0;             ///< how much they have gained
    uint64_t tensors = 0;           ///< and how many tensors: none, if they are made ever larger
    uint64_t steps = 0;             ///< of the one that has gained most

    uint64_t per_step() const { return bytes / steps; }
};

/// Empty unless some statement has risen by like amounts at least `least_rises` times, and still holds its gain.
std::optional<Growth> growth_in(const PoolSummary& pool, uint64_t least_rises);

/// Growth that is worth a user's attention although nothing has failed.
std::optional<Growth> notable_growth_in(const PoolSummary& pool);

}  // namespace cuguard
