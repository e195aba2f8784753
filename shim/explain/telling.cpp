#include "shim/explain/telling.hpp"

#include <fmt/format.h>

#include "shim/record/recording.hpp"
#include "tracer/calls/status.hpp"
#include "tracer/diagnosis/verdict.hpp"
#include "tracer/host/retention.hpp"

namespace cuguard::shim {
namespace {

std::vector<std::string> lines_for(Recording& recording, const std::vector<Verdict>& verdicts) {
    std::vector<std::string> lines;
    for (const Verdict& verdict : verdicts) std::ranges::move(lines_of(verdict), std::back_inserter(lines));
    const std::string directory = recording.directory();
    if (!directory.empty()) {
        const std::string kept =
            keep_traces(recording.settings, recording.log, directory, std::to_string(recording.pid));
        lines.push_back("details: cuguard report " + shell_quoted(kept));
    }
    return lines;
}

/// Prints the verdicts that `choose` finds in the state.
void tell(Recorder& recorder, auto choose) {
    if (!recorder.log().wants(LogLevel::warn)) return;
    std::vector<Verdict> verdicts;
    std::vector<std::string> lines;
    aside([&] {
        verdicts = recorder.model().ask(choose);
        if (!verdicts.empty()) lines = lines_for(recorder.recording, verdicts);
    });
    if (lines.empty()) return;
    // This may wait for a full pipe, so signals must not be kept waiting.
    if (!recorder.log().write(LogLevel::warn, lines)) return;
    for (const Verdict& verdict : verdicts) recorder.note(fact::Told{verdict.cause});
}

std::vector<std::string> counts_in(const State& state) {
    std::vector<std::string> lines;
    for (const Verdict& verdict : diagnose(state)) {
        const auto told = state.told.find(verdict.cause);
        if (told == state.told.end() || verdict.count <= told->second) continue;
        if (verdict.failure >= state.failures.list.size()) continue;
        const Failure& failure = state.failures.list[verdict.failure];
        if (failure.kind != Failure::Kind::call || !failure.is_create()) continue;
        lines.push_back(fmt::format("{} failed with {} {} times in all (pid {})", verdict.call, verdict.status,
                                    verdict.count, verdict.pid));
    }
    return lines;
}

}  // namespace

void tell_of_create(Recorder& recorder, const Call& create) {
    const std::string status = status_name(create.info().api, create.status);
    tell(recorder, [&](const State& state) {
        std::vector<Verdict> verdicts = diagnose(state);
        std::erase_if(verdicts, [&](const Verdict& v) { return v.call != create.info().name || v.status != status; });
        return verdicts;
    });
}

void tell_counts(Recorder& recorder) {
    std::vector<std::string> lines;
    aside([&] { lines = recorder.model().ask(counts_in); });
    if (!lines.empty()) recorder.log().write(LogLevel::warn, lines);
}

void tell_the_rest(Recorder& recorder) {
    tell(recorder, [](const State& state) { return untold(state); });
}

}  // namespace cuguard::shim
