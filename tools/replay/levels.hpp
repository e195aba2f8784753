// Keeps the simulated card's free memory where the recording saw it.
//
// A trace has readings of free memory, but no call for what other processes take or for the code that CUDA loads. The
// first replay, with nothing changed, finds the drift that makes each reading come out as recorded. A what-if then
// applies the same drift at the same steps.
#pragma once

#include "tools/replay/protocol.hpp"
#include "tools/sim/drift.hpp"

namespace cuguard::replaying {

class Levels {
public:
    /// `time` is kept at that of the current step.
    Levels(const Part& part, const Channel& conductor, const uint64_t& time)
        : part_(part), conductor_(conductor), time_(time) {}

    /// To be called before each step, with its GPU, whether it has a context, and whether one that it makes is new.
    void prepare(uint64_t step, const Call& recorded, int gpu, bool has_context, bool is_new);
    std::vector<Drift> found() && { return std::move(found_); }

private:
    void connect();
    void settle(uint64_t step, int gpu, uint64_t free, bool at_least);

    const Part& part_;
    const Channel& conductor_;
    const uint64_t& time_;
    decltype(&sim::cuguard_sim_level) level_ = nullptr;
    decltype(&sim::cuguard_sim_set_drift) set_drift_ = nullptr;
    size_t applied_ = 0;
    std::vector<Drift> found_;
};

}  // namespace cuguard::replaying
