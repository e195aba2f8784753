// What the process does when something fails: gather evidence, and tell the user if and when it matters.
#pragma once

#include <atomic>
#include <chrono>
#include <map>
#include <mutex>
#include <set>

#include "shim/record/invocation.hpp"

namespace cuguard::shim {

struct Session;

struct FailureWatch {
    using Time = std::chrono::steady_clock::time_point;

    /// One kind of failure: a call and a status.
    struct Kind {
        Time last_seen;
        Time next_probe;
        std::chrono::seconds probe_gap{1};
        uint64_t count = 0;
        uint64_t told = 0;
        std::optional<Call> unprobed;  ///< the latest instance, if it had no probe
    };

    bool is_first_success(CallId id) { return !succeeded[static_cast<size_t>(id)].exchange(true); }

    std::atomic<bool> succeeded[call_count]{};
    std::atomic<bool> any = false;
    std::atomic<bool> cudnn_checked = false;

    std::mutex mutex;  ///< for the rest
    std::map<std::pair<CallId, int>, Kind> kinds;
    std::set<std::string, std::less<>> failed_stems;
};

/// For a call of the program's own. A create is explained at once; anything else may be routine, and waits.
void on_failed_call(Recorder& recorder, const Call& call);

/// A GPU library did load, or did not.
void on_load(std::string_view library);
void on_failed_load(std::string_view library, std::string_view error);

/// Looks for the cuDNN handles that are made without an error, yet are of no use.
void watch_cudnn(Recorder& recorder, const Invocation& invocation);

/// At exit: tells what was never recovered from, if the job failed.
void explain_ending(Session& session, int status);

}  // namespace cuguard::shim
