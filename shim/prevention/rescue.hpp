// --retry: when a handle or a context lacks memory, reclaim some, then wait for other processes if they hold enough.
//
// A library may not recover from a failed create, so where memory is short, room is made before the first attempt. If
// an attempt fails all the same, the diagnosis decides whether more memory would help.
#pragma once

#include <atomic>
#include <chrono>

#include "shim/record/policy.hpp"

namespace cuguard::shim {

class Rescue final : public Policy {
public:
    void before_call(Recorder& recorder, Invocation& invocation) override;
    bool may_retry(const Invocation& invocation) const override;
    bool prepare_retry(Recorder& recorder, Invocation& invocation) override;
    void after_record(Recorder& recorder, const Invocation& invocation) override;

    struct Turn;

private:
    void make_room(Recorder& recorder, Invocation& invocation);
    void wait_before_trying(Recorder& recorder, const Call& create);
    bool wait_a_little(Recorder& recorder, const Call& call, Turn& turn);

    /// After a wait in vain, the rest of the cascade fails at once.
    std::atomic<std::chrono::steady_clock::time_point> no_wait_until_{};
};

}  // namespace cuguard::shim
