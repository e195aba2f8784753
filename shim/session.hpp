// The tracing of one process, which begins at its first hooked call, and each thread's part in it.
#pragma once

#include <mutex>

#include "shim/cuda/driver.hpp"
#include "shim/explain/failures.hpp"
#include "shim/prevention/limit.hpp"
#include "shim/prevention/rescue.hpp"
#include "shim/prevention/reserve.hpp"
#include "shim/record/stacks/stacks.hpp"
#include "shim/record/thread.hpp"
#include "tracer/base/log.hpp"
#include "tracer/trace/lane.hpp"
#include "tracer/trace/store.hpp"

namespace cuguard::shim {

/// Never destroyed. After a fork the child leaves it untouched and starts one of its own.
struct Session {
    explicit Session(const Session* parent);

    /// The first CUDA call that succeeded, for the sake of children that are forked after it.
    struct FirstCall {
        CallId id;
        std::string origin;
    };

    bool allows_quick_path() const { return !settings.limit && !log.wants(LogLevel::trace); }

    const Settings& settings;
    const pid_t pid;
    const Log log;
    const std::string run;
    const std::string directory;  ///< of the run; empty if no file is written
    Store store;

    StackTable stacks;
    FailureWatch failures;
    Reserve reserve;
    Limit limit;
    RescueState rescue;

    std::atomic<const FirstCall*> first_call = nullptr;
    std::atomic<uint32_t> context_changes = 0;  ///< rises when a context ends, since its address may be used again
    std::atomic<bool> exiting = false;

    std::mutex mutex;  ///< for the rest
    std::map<int, fact::Device> devices;
    std::vector<Recorder*> idle_recorders;
    uint32_t lanes = 0;
};

/// A thread's means of recording. When the thread ends, the next new one takes it over.
struct Recorder {
    Recorder(Session& owner, uint32_t id) : lane(owner.store, id), clock(owner.store.clock()), session(owner) {}

    Lane lane;
    const Clock clock;
    Session& session;
    uint32_t context_changes = 0;
    StackCache stacks;
    RescueTurn rescue;
    Call last;  ///< its last call that took the slow path
    bool limit_judged = false;
    int failed_device = no_device;  ///< where a context could not be made, inside the current call

    /// Brings the lane's context and device up to date.
    void locate() {
        const Driver* cuda = driver();
        uint64_t context = 0;
        if (cuda != nullptr && cuda->current_context != nullptr && cuda->current_context(&context) != 0) context = 0;
        if (context != lane.place().context ||
            context_changes != session.context_changes.load(std::memory_order_relaxed)) [[unlikely]] {
            relocate(cuda, context);
        }
    }

    void note(const Fact auto& fact) { lane.append(to_note(fact), clock.now()); }
    /// Records something that cuguard did to the job, and logs it.
    void intervene(std::string_view kind, std::string_view text, LogLevel level = LogLevel::info);
    /// The device's description, which is recorded the first time. It is blank if the driver cannot tell.
    fact::Device device(int ordinal);

private:
    void relocate(const Driver* cuda, uint64_t context) noexcept;
};

/// The session, if one has begun in this process.
Session* current_session();

/// The thread's recorder. Begins the session if need be. Null if cuguard is disabled or has no memory.
Recorder* open_recorder() noexcept;

/// Arranges for what the thread holds to be given back when it ends.
void release_at_thread_exit();

/// Exit handlers run in reverse order, so this is repeated after a library may have added its own.
void notice_exit_early();

/// For the child of a fork.
void abandon_session();

}  // namespace cuguard::shim
