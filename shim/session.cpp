#include "shim/session.hpp"

#include <unistd.h>

#include <cstdlib>

#include "shim/explain/cudnn.hpp"
#include "shim/explain/failures.hpp"
#include "shim/frameworks/pool_hooks.hpp"
#include "shim/heap.hpp"
#include "shim/interpose/fork.hpp"
#include "shim/interpose/listener.hpp"
#include "shim/interpose/loads.hpp"
#include "shim/prevention/limit.hpp"
#include "shim/prevention/rescue.hpp"
#include "shim/prevention/reserve.hpp"
#include "shim/prevention/switches.hpp"
#include "shim/record/identity.hpp"
#include "shim/record/recording.hpp"
#include "shim/record/stacks/native.hpp"
#include "shim/record/stacks/unwinder.hpp"
#include "shim/startup.hpp"
#include "tracer/host/machine.hpp"
#include "tracer/host/retention.hpp"

namespace cuguard::shim {
namespace {

void on_early_exit(int status, void* argument);

/// Exit handlers run in reverse order, and CUDA's libraries add their own as they start. So that ours runs before
/// theirs, it is registered again after the first success of each call that may have started one.
class ExitWatch final : public Policy {
public:
    void after_record(Recorder& /*recorder*/, const Invocation& invocation) override {
        const Call& call = invocation.call;
        const CallInfo& row = call.info();
        const bool starts = row.effect == Effect::create || row.effect == Effect::initialise || row.makes_context();
        if (starts && call.status == 0 && !has_succeeded_[static_cast<size_t>(call.id)].exchange(true)) {
            on_exit(on_early_exit, nullptr);
        }
    }

private:
    std::atomic<bool> has_succeeded_[call_count]{};
};

/// It is never destroyed. After a fork the child leaves it untouched and begins one of its own.
struct Session {
    explicit Session(const Session* parent)
        : recording(settings(), parent != nullptr ? &parent->recording : nullptr),
          pools(recording.store, recording.settings.tensors) {
        const Settings& chosen = recording.settings;
        std::vector<Policy*> policies;
        if (chosen.retry.count() > 0) policies.push_back(new Rescue);
        if (chosen.reserve) policies.push_back(new Reserve);
        if (chosen.limit) policies.push_back(new Limit);
        policies.insert(policies.end(), {&pools, &failures, &cudnn, &exits});
        recording.set_policies(std::move(policies));
    }

    Recording recording;
    PoolWatch pools;
    FailureWatch failures;
    CudnnWatch cudnn;
    ExitWatch exits;
};

constinit std::atomic<Session*> session = nullptr;
constinit const Session* parent_session = nullptr;
constinit Mutex beginning;
constinit std::optional<pthread_key_t> thread_key;
/// Why there are no native stacks, until that has been said.
constinit std::atomic<const std::string*> unwinder_error = nullptr;

/// Null if this process has none, whatever it may have inherited.
Session* own_session() {
    Session* current = session;
    return current != nullptr && current->recording.mark.is_this_process() ? current : nullptr;
}

void tell_unwinder_error(const Log& log) {
    if (const std::string* error = unwinder_error.exchange(nullptr)) {
        log.write(LogLevel::warn, "no native stacks will be recorded: " + printable(*error));
    }
}

void record_introduction(Recorder& recorder) {
    fact::Process process = describe_process(recorder.settings);
    if (parent_session != nullptr) {
        if (const Recording::FirstCall* first = parent_session->recording.first_call) {
            process.parent_call = info(first->id).name;
            process.parent_origin = first->origin;
        }
    }
    recorder.note(process);
    recorder.note(probe_environment());
    for (const fact::Intervention& done : switch_interventions()) recorder.intervene(done.kind, done.text);
}

// The end of the process. exit() may have been called by a signal handler that interrupted a hook.

/// Null if there is nothing to explain.
Recorder* recorder_for_verdicts(Session& current) {
    return current.recording.store.header().has_failure != 0 ? open_recorder() : nullptr;
}

void on_early_exit(int status, void* /*argument*/) {
    Session* current = own_session();
    if (current == nullptr || current->recording.exiting.exchange(true) || (status & 0xff) == 0) return;
    this_thread.abandon_work();
    if (Recorder* recorder = recorder_for_verdicts(*current)) FailureWatch::complete_evidence(*recorder);
}

void on_process_exit(int status, void* /*argument*/) {
    this_thread.abandon_work();
    settle_load();
    on_early_exit(status, nullptr);
    Session* current = own_session();
    if (current == nullptr) return;

    Recording& recording = current->recording;
    status &= 0xff;
    recording.store.record_ending(status);
    if (Recorder* recorder = recorder_for_verdicts(*current)) {
        with_room([&] { current->failures.explain_ending(*recorder, status); });
    }
    aside([&] {
        current->pools.save();
        recording.store.secure(status != 0 || current->failures.has_told());
        if (status != 0)
            keep_traces(recording.settings, recording.log, recording.directory(), std::to_string(recording.pid));
    });
}

/// A child inherits the handler. on_exit, unlike atexit, tells it the status.
void watch_exit() {
    static constinit std::atomic<bool> is_watched = false;
    if (!is_watched.exchange(true)) on_exit(on_process_exit, nullptr);
}

// Threads and forks

void on_thread_exit(void* /*value*/) {
    release_loader_state();
    close_recorder();
    release_unwinder_cache();
}

void abandon_parent() {
    abandon_heap();
    if (const Session* inherited = session.exchange(nullptr)) parent_session = inherited;
    new (&beginning) Mutex;
    // A signal handler may have forked, and will then return to the hook that it interrupted.
    if (this_thread.recorder != nullptr && this_thread.is_writing()) this_thread.recorder->lane.cut_loose();
    this_thread.leave_quick_path();
}

}  // namespace

void watch_threads_and_forks() {
    if (pthread_key_t key = 0; pthread_key_create(&key, on_thread_exit) == 0) thread_key = key;
    watch_forks(abandon_parent);
}

Recording* current_recording() {
    Session* current = session;
    return current != nullptr ? &current->recording : nullptr;
}

Recording& begin_recording() {
    const std::lock_guard lock(beginning);
    if (Recording* begun = current_recording()) return *begun;
    make_private_jit_cache();
    auto* fresh = new Session(parent_session);
    record_introduction(take_recorder(fresh->recording));
    session = fresh;
    watch_exit();
    tell_unwinder_error(fresh->recording.log);
    return fresh->recording;
}

PoolWatch* current_pool_watch() noexcept {
    Session* current = own_session();
    return current != nullptr ? &current->pools : nullptr;
}

// What interposition tells of

bool listener::is_disabled() noexcept { return settings().disable; }

void listener::prepare_for_calls() noexcept {
    static constinit std::atomic<bool> is_prepared = false;
    if (!is_disabled() && settings().python_stacks) prepare_for_cells();
    if (is_prepared || is_disabled() || !settings().native_stacks) return;
    aside([] {
        std::string error = open_unwinder();
        if (is_prepared.exchange(true) || error.empty()) return;
        unwinder_error = std::make_unique<std::string>(std::move(error)).release();
        if (const Session* current = own_session()) tell_unwinder_error(current->recording.log);
    });
}

void listener::on_arrival(uint64_t count) noexcept {
    if (is_disabled() || settings().tensors == Tensors::off) return;
    aside(
        [&] { with_modules([&](Modules all) { hook_pools(all, all.last(std::min<uint64_t>(count, all.size()))); }); });
}

void listener::on_load(std::string_view library) {
    // It matters only as the end of a search in which other names failed.
    Session* current = own_session();
    Recorder* recorder = current != nullptr ? recorder_for_verdicts(*current) : nullptr;
    if (recorder != nullptr) recorder->note(fact::Load{std::string(library)});
}

void listener::on_failed_load(std::string_view library, std::string_view error) {
    prepare_for_calls();
    if (Recorder* recorder = open_recorder()) session.load()->failures.on_failed_load(*recorder, library, error);
}

void listener::on_hidden_library(std::string_view library) {
    if (Recorder* recorder = open_recorder()) recorder->note(fact::BlindSpot{std::string(library)});
}

void listener::release_at_thread_exit() {
    if (thread_key) pthread_setspecific(*thread_key, &this_thread);
}

/// Python's workers leave through _exit. It may be called in a signal handler, or in the child of a vfork, which shares
/// its parent's memory.
extern "C" [[gnu::visibility("default")]] void _exit(int status) {
    Session* current = own_session();
    if (current != nullptr && current->recording.pid == getpid()) current->recording.store.record_ending(status & 0xff);
    next_loader().exit(status);
    __builtin_unreachable();
}

}  // namespace cuguard::shim
