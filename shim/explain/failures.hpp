// What the process does when something fails: gather evidence, and tell the user if and when it matters.
//
// A failed create is explained at once, since few programs survive one. Any other failure may be routine, and is
// explained only if the process ends badly without having recovered from it.
#pragma once

#include <atomic>
#include <chrono>
#include <map>
#include <set>

#include "shim/record/policy.hpp"
#include "tracer/base/mutex.hpp"

namespace cuguard::shim {

class FailureWatch final : public Policy {
public:
    void after_record(Recorder& recorder, const Invocation& invocation) override;

    void on_failed_load(Recorder& recorder, std::string_view library, std::string_view error);

    /// As soon as a process is known to be exiting with an error, while it still holds its memory.
    static void complete_evidence(Recorder& recorder);
    /// Once the program's own exit handlers have run.
    void explain_ending(Recorder& recorder, int status) const;

    bool has_told() const { return has_told_; }

private:
    /// When one kind of failure, a call and a status, is next worth a probe.
    struct Pace {
        std::chrono::steady_clock::time_point next;
        std::chrono::seconds gap{1};
    };

    void on_failed_create(Recorder& recorder, const Call& call);
    void on_survivable_failure(Recorder& recorder, const Call& call);
    bool begin_quiet_spell(const Call& create);

    std::atomic<bool> has_told_ = false;

    Mutex mutex_;  ///< for the rest
    std::map<std::pair<CallId, int>, Pace> paces_;
    std::set<std::string, std::less<>> probed_libraries_;
};

}  // namespace cuguard::shim
