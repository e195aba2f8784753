#include "shim/session.hpp"

#include <fmt/format.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>

#include "shim/interpose/loads.hpp"
#include "shim/prevention/switches.hpp"
#include "shim/record/identity.hpp"
#include "shim/startup.hpp"
#include "tracer/base/text.hpp"
#include "tracer/host/machine.hpp"
#include "tracer/host/retention.hpp"
#include "tracer/host/runs.hpp"

namespace cuguard::shim {
namespace {

constinit std::atomic<Session*> session = nullptr;
constinit const Session* parent_session = nullptr;
constinit std::mutex opening;

void lose_trace(const Log& log, std::string_view why) {
    log.write(LogLevel::warn, fmt::format("{}; the job goes on, with no further trace", why));
}

void on_abandon(int error) {
    const Session* current = session;
    const std::string why = "cannot write the trace: " + error_text(error);
    current != nullptr ? lose_trace(current->log, why) : lose_trace(Log(settings(), getpid()), why);
}

/// Runs a step towards the trace file. If it fails, the trace lives in memory.
std::string attempt(const Log& log, bool wanted, auto step) {
    try {
        return wanted ? step() : "";
    } catch (const InputError& error) {
        lose_trace(log, error.what());
        return "";
    }
}

void on_process_exit(int status, void* /*argument*/) {
    settle_load();
    Session* current = session;
    if (current == nullptr) return;
    current->exiting = true;
    current->store.record_ending(status & 0xff);
    quietly([&] { explain_ending(*current, status & 0xff); });
    if ((status & 0xff) == 0) return;
    quietly([&] { keep_traces(current->settings, current->log, current->directory, std::to_string(current->pid)); });
}

void on_thread_exit(void* /*value*/) {
    release_loader_state();
    this_thread.quick = false;
    Recorder* recorder = std::exchange(this_thread.recorder, nullptr);
    if (recorder == nullptr) return;
    quietly([&] {
        const std::lock_guard lock(recorder->session.mutex);
        recorder->session.idle_recorders.push_back(recorder);
    });
}

Recorder& attach(Session& owner) {
    Recorder* recorder = nullptr;
    {
        const std::lock_guard lock(owner.mutex);
        if (owner.idle_recorders.empty()) owner.idle_recorders.push_back(new Recorder(owner, owner.lanes++));
        recorder = owner.idle_recorders.back();
        owner.idle_recorders.pop_back();
    }
    recorder->lane.move_to({.thread = static_cast<uint32_t>(syscall(SYS_gettid))});
    this_thread.recorder = recorder;
    this_thread.quick = owner.allows_quick_path();
    release_at_thread_exit();
    return *recorder;
}

void begin_session() {
    const std::lock_guard lock(opening);
    if (session != nullptr) return;
    make_private_jit_cache();
    auto* fresh = new Session(parent_session);
    Recorder& recorder = attach(*fresh);
    recorder.note(describe_process(fresh->settings, parent_session));
    recorder.note(probe_environment());
    for (const fact::Intervention& done : switch_interventions()) recorder.intervene(done.kind, done.text);
    session = fresh;
    // A child inherits its parent's handler. on_exit, unlike atexit, is told the status.
    if (parent_session == nullptr) on_exit(on_process_exit, nullptr);
}

}  // namespace

Session::Session(const Session* parent)
    : settings(shim::settings()),
      pid(getpid()),
      log(settings, pid),
      run(parent != nullptr ? parent->run : run_name()),
      directory(attempt(log, settings.write_trace, [&] { return make_run_directory(settings, run); })),
      store(attempt(log, !directory.empty(), [&] { return make_trace_file(directory, program_name()); }),
            settings.max_trace, on_abandon) {}

void Recorder::relocate(const Driver* cuda, uint64_t context) noexcept {
    quietly([&] {
        context_changes = session.context_changes;
        int ordinal = no_device;
        if (context != 0 && (cuda->current_device == nullptr || cuda->current_device(&ordinal) != 0))
            ordinal = no_device;
        const bool moved = ordinal != lane.place().device;
        lane.move_to({lane.place().thread, ordinal, context});
        if (moved && ordinal != no_device) device(ordinal);
        // A context that is current but has yet to be activated may not know its device.
        if (context != 0 && ordinal == no_device) --context_changes;
    });
}

void Recorder::intervene(std::string_view kind, std::string_view text, LogLevel level) {
    note(fact::Intervention{std::string(kind), std::string(text)});
    session.log.write(level, printable(text));
}

fact::Device Recorder::device(int ordinal) {
    {
        const std::lock_guard lock(session.mutex);
        if (const auto known = session.devices.find(ordinal); known != session.devices.end()) return known->second;
    }
    const Driver* cuda = driver();
    const auto described = cuda != nullptr && ordinal >= 0 ? cuda->describe(ordinal) : std::nullopt;
    if (!described) return {};
    note(*described);
    const std::lock_guard lock(session.mutex);
    return session.devices[ordinal] = *described;
}

Session* current_session() { return session; }

Recorder* open_recorder() noexcept {
    if (this_thread.recorder != nullptr || settings().disable) return this_thread.recorder;
    quietly([] {
        if (session == nullptr) begin_session();
        if (this_thread.recorder == nullptr) attach(*session);
    });
    return this_thread.recorder;
}

void release_at_thread_exit() {
    static constinit pthread_once_t once = PTHREAD_ONCE_INIT;
    static constinit std::optional<pthread_key_t> key;
    pthread_once(&once, [] {
        if (pthread_key_t made = 0; pthread_key_create(&made, on_thread_exit) == 0) key = made;
    });
    if (key) pthread_setspecific(*key, &this_thread);
}

void notice_exit_early() {
    on_exit(
        [](int /*status*/, void* /*argument*/) {
            if (Session* current = session) current->exiting = true;
        },
        nullptr);
}

void abandon_session() {
    if (const Session* inherited = session.exchange(nullptr)) parent_session = inherited;
    new (&opening) std::mutex;
    this_thread.recorder = nullptr;
    this_thread.quick = false;
}

// Python's workers leave through _exit. It may be called in a signal handler or in the child of a vfork.
extern "C" [[gnu::visibility("default")]] void _exit(int status) {
    Session* current = session;
    if (current != nullptr && current->pid == getpid()) current->store.record_ending(status & 0xff);
    next_loader().exit(status);
    __builtin_unreachable();
}

}  // namespace cuguard::shim
