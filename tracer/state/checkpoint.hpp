// A state as a checkpoint stores it. docs/trace-format.md specifies the form, which does not follow the State class:
// the class may change freely, and each released form keeps a reader of its own.
#pragma once

#include "tracer/state/state.hpp"
#include "tracer/trace/archive.hpp"

namespace cuguard {

/// Saves a state as it is when this is made. That takes several steps, between which the state may go on changing.
class CheckpointWriter {
public:
    explicit CheckpointWriter(State& state);
    CheckpointWriter(const CheckpointWriter&) = delete;

    /// Does a little more, and returns whether the checkpoint is whole. It must be called until it is.
    bool step();
    /// What has been saved since the last clear_output().
    std::span<const uint8_t> output() const { return saver_.bytes(); }
    void clear_output() { saver_.clear(); }
    /// How much of the checkpoint is not allocations.
    uint64_t summary_bytes() const { return summary_bytes_; }

    /// About how much an allocation and a site add to a checkpoint.
    static constexpr uint64_t allocation_bytes = 28;
    static constexpr uint64_t site_bytes = 20;

private:
    Ledger& ledger_;
    Saver saver_;
    uint64_t summary_bytes_ = 0;
};

// Both take bytes as Loader does, fill an empty state, and throw InputError.
void load_checkpoint(std::span<const uint8_t> bytes, State& state);
void load_checkpoint_of_format_1(std::span<const uint8_t> bytes, State& state);

}  // namespace cuguard
