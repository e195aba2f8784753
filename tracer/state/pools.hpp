// Frameworks' pools, as seen together with the CUDA memory that they are made of.
#pragma once

#include "tracer/trace/pools.hpp"

namespace cuguard {

class State;
struct Stack;

/// How a pool stood at a failure on its GPU.
struct PoolAtFailure {
    PoolSummary pool;
    Ticks valid_until = 0;
    bool refused = false;  ///< whether the failure is its own refusal
    uint64_t surge = 0;    ///< as in PoolSnapshot
    /// Of its idle memory: the largest piece beside a tensor, and all that is in blocks with no tensor at all, which a
    /// framework could give back to CUDA.
    uint64_t largest_piece = 0;
    uint64_t in_empty_blocks = 0;
    uint32_t caller = 0;  ///< as in PoolSnapshot

    void archive(auto& io) { io(pool, valid_until, refused, surge, largest_piece, in_empty_blocks, caller); }
};

/// Whether a CUDA allocation from this stack is a block of a pool of this kind. Without native frames, it may be.
bool is_stack_of_pool(const State& state, const Stack& stack, PoolKind kind);

/// A framework does not say when it gives memory back to CUDA, so the pool's own figure is held against the ledger's.
uint64_t still_reserved(const State& state, const PoolSummary& pool);

/// `state` is as it was when the snapshot was taken. Throws InputError.
PoolAtFailure examine(const State& state, const PoolSnapshot& snapshot);

/// Throws InputError if the summary contradicts itself.
void check(const PoolSummary& pool);

}  // namespace cuguard
