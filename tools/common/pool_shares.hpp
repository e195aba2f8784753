// Puts what is inside a framework's pool in the place of the blocks that it has from CUDA. The line that asked for a
// block only made the pool grow, and says nothing of who uses it later.
#pragma once

#include "tools/common/breakdown.hpp"

namespace cuguard {

/// One pool at the moment of a breakdown.
struct PoolContent {
    PoolKind kind{};
    uint64_t blocks = 0;  ///< how much of the breakdown's allocations may be its own
    uint64_t reserved = 0;
    /// Empty if they are not known for that moment. Then the pool is shown as a whole.
    std::optional<std::vector<std::pair<uint32_t, Tally>>> tensors;  ///< by stack

    static PoolContent of(const PoolSummary& pool);
    static PoolContent at_peak_of(const PoolSummary& pool);
    /// A sample has only the largest lines, and does not count their tensors.
    static PoolContent of(const PoolSample& sample);

    /// Its tensors.
    std::vector<Share> shares() const;
};

/// "PyTorch pool".
std::string pool_name(std::string_view framework);

void open_pools(const State& state, std::span<const PoolContent> pools, std::vector<Share>& shares);

}  // namespace cuguard
