#include "shim/explain/failures.hpp"

#include <fmt/format.h>

#include "shim/explain/probes.hpp"
#include "shim/interpose/module.hpp"
#include "shim/session.hpp"
#include "tracer/base/text.hpp"
#include "tracer/calls/libraries.hpp"
#include "tracer/calls/status.hpp"
#include "tracer/diagnosis/verdict.hpp"
#include "tracer/host/retention.hpp"

namespace cuguard::shim {
namespace {

using namespace std::chrono_literals;

/// A failure after this long is a new attempt, such as a notebook's cell run again, and not part of a cascade.
constexpr auto quiet_spell = 3s;
/// Frameworks recover from failed allocations all day, so their probes grow this far apart.
constexpr auto longest_probe_gap = 600s;

void tell(Recorder& recorder, const std::vector<Verdict>& verdicts) {
    const Session& session = recorder.session;
    if (verdicts.empty() || !session.log.wants(LogLevel::warn)) return;
    std::vector<std::string> lines;
    for (const Verdict& verdict : verdicts) std::ranges::move(lines_of(verdict), std::back_inserter(lines));
    if (!session.directory.empty()) {
        const std::string kept =
            keep_traces(session.settings, session.log, session.directory, std::to_string(session.pid));
        lines.push_back("details: cuguard report " + shell_quoted(kept));
    }
    session.log.write(LogLevel::warn, lines);
    for (const Verdict& verdict : verdicts) recorder.note(fact::Told{verdict.cause});
}

/// Counts the failure, and says whether it is worth a probe.
bool is_due(FailureWatch& watch, const Call& call) {
    const auto now = std::chrono::steady_clock::now();
    const std::lock_guard lock(watch.mutex);
    FailureWatch::Kind& kind = watch.kinds[{call.id, call.status}];
    const bool is_create = call.info().effect == Effect::create;
    const bool due = kind.count++ == 0 || (is_create ? now - kind.last_seen > quiet_spell : now > kind.next_probe);
    kind.last_seen = now;
    kind.unprobed = due || is_create ? std::nullopt : std::optional(call);
    if (!due) return false;
    kind.told += is_create ? 1 : 0;
    kind.next_probe = now + std::exchange(kind.probe_gap, std::min(2 * kind.probe_gap, longest_probe_gap));
    return true;
}

bool is_unsupported(Recorder& recorder, const Call& create) {
    const int64_t capability = recorder.device(create.device()).capability;
    // Spares current cards the search for cuDNN's version.
    if (floor_above("libcudnn", "999", capability) == nullptr) return false;
    return std::ranges::any_of(loaded_modules().libraries, [&](const fact::Library& library) {
        return !library.version.empty() && floor_above("libcudnn", library.version, capability) != nullptr;
    });
}

}  // namespace

void on_failed_call(Recorder& recorder, const Call& call) {
    FailureWatch& watch = recorder.session.failures;
    watch.any = true;
    if (!is_due(watch, call)) return;
    probe_call(recorder, call, probe_of(call));
    if (call.info().effect == Effect::create && recorder.session.log.wants(LogLevel::warn)) {
        const State state = recorder.session.store.fold();
        std::vector<Verdict> verdicts = diagnose(state);
        const std::string status = status_name(call.info().api, call.status);
        std::erase_if(verdicts, [&](const Verdict& v) { return v.call != call.info().name || v.status != status; });
        tell(recorder, verdicts);
    }
    // The time that all this took is no quiet spell.
    const std::lock_guard lock(watch.mutex);
    watch.kinds[{call.id, call.status}].last_seen = std::chrono::steady_clock::now();
}

void on_load(std::string_view library) {
    Session* session = current_session();
    Recorder* recorder = session != nullptr && session->failures.any ? open_recorder() : nullptr;
    if (recorder != nullptr) recorder->note(fact::Load{std::string(library)});
}

void on_failed_load(std::string_view library, std::string_view error) {
    Recorder* recorder = open_recorder();
    if (recorder == nullptr) return;
    FailureWatch& watch = recorder->session.failures;
    watch.any = true;
    const uint32_t stack = take_stack(*recorder);
    recorder->note(fact::Load{std::string(library), std::string(error), this_thread.nesting.depth, stack});
    std::unique_lock lock(watch.mutex);
    const bool is_driver = file_name(library) == "libcuda.so.1";
    const bool first = watch.failed_stems.emplace(is_driver ? "libcuda.so.1" : gpu_library(library)->stem).second;
    lock.unlock();
    if (first) probe_load(*recorder, library);
}

void watch_cudnn(Recorder& recorder, const Invocation& invocation) {
    FailureWatch& watch = recorder.session.failures;
    const Call& call = invocation.call;
    if (call.id == CallId::cudnnCreate) {
        if (watch.cudnn_checked.exchange(true) || !is_unsupported(recorder, call)) return;
        watch.any = true;
        fact::Probe probe = probe_of(call);
        probe.unsupported = true;
        return probe_call(recorder, call, probe);
    }
    const Call& create = recorder.last;
    if (create.id != CallId::cudnnCreate || create.status != 0 || create[Role::object] != call[Role::object]) return;
    // At exit, a framework that has made no other call since destroys its handle too.
    const auto age = static_cast<double>(call.start - create.end) * recorder.clock.tick_ns();
    if (age > std::chrono::nanoseconds(1s).count() || recorder.session.exiting) return;
    const Framework* framework = nullptr;
    with_modules([&](Modules modules) {
        if (const Module* caller = module_at(modules, invocation.caller)) framework = framework_of(caller->name());
    });
    if (framework == nullptr || !framework->rejects_older_cudnn) return;
    watch.any = true;
    fact::Probe probe = probe_of(create);
    probe.destroyed = framework->name;
    probe_call(recorder, create, probe);
}

void explain_ending(Session& session, int status) {
    Recorder* recorder = session.failures.any ? open_recorder() : nullptr;
    if (recorder == nullptr) return;
    std::unique_lock lock(session.failures.mutex);
    const auto kinds = session.failures.kinds;
    lock.unlock();
    for (const auto& [key, kind] : kinds) {
        if (status != 0 && kind.unprobed) probe_holders(*recorder, *kind.unprobed);
        if (kind.told == 0 || kind.count == kind.told) continue;
        const CallInfo& row = info(key.first);
        session.log.write(LogLevel::warn, fmt::format("{} failed with {} {} times in all (pid {})", row.name,
                                                      status_name(row.api, key.second), kind.count, session.pid));
    }
    if (status != 0) tell(*recorder, untold(session.store.fold()));
}

}  // namespace cuguard::shim
