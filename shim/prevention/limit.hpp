// --limit: a cap on what the program allocates on each GPU. As with TensorFlow's per_process_gpu_memory_fraction,
// the context and the libraries' handles come on top.
//
// The model knows what the program holds, but not what other threads are allocating at this moment, and asking it at
// every allocation would be slow. So each GPU has a gate, which counts the bytes that it has ever admitted, and has a
// ceiling for that count: the count at the model's last answer, plus the room that there was then. A request that stays
// under the ceiling fits for certain. Only one that does not asks the model again, and so learns of the frees since.
#pragma once

#include <atomic>

#include "shim/record/policy.hpp"
#include "tracer/state/ledger.hpp"

namespace cuguard::shim {

class Limit final : public Policy {
public:
    /// Each admitted request's bytes pass through the first three counts in turn.
    struct Gate {
        std::atomic<uint64_t> admitted = 0;
        std::atomic<uint64_t> returned = 0;
        std::atomic<uint64_t> recorded = 0;
        std::atomic<uint64_t> ceiling = 0;
        std::atomic<uint64_t> cap = 0;  ///< 0 until it is known
        std::atomic<bool> query_announced = false;
    };

    bool sees_every_allocation() const override { return true; }
    void before_call(Recorder& recorder, Invocation& invocation) override;
    void before_record(Recorder& recorder, Invocation& invocation) override;
    void after_record(Recorder& recorder, const Invocation& invocation) override;

private:
    Gate* gate_of(int device) { return static_cast<size_t>(device) < gates_.size() ? &gates_[device] : nullptr; }

    std::array<Gate, Ledger::most_devices> gates_;
};

}  // namespace cuguard::shim
