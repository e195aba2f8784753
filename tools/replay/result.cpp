#include "tools/replay/result.hpp"

#include <fmt/ranges.h>

#include "tools/common/json.hpp"
#include "tools/common/names.hpp"
#include "tracer/base/text.hpp"
#include "tracer/calls/status.hpp"

namespace cuguard::replaying {
namespace {

const char* name_of(Difference::Kind kind) {
    switch (kind) {
        case Difference::Kind::status: return "status";
        case Difference::Kind::size: return "size";
        case Difference::Kind::answer: break;
    }
    return "answer";
}

const char* name_of(Result::Answer answer) {
    switch (answer) {
        case Result::Answer::passes: return "passes";
        case Result::Answer::fails: return "fails";
        case Result::Answer::unknown: break;
    }
    return "unknown";
}

std::string outcome_of(const Call& call) {
    return call.status == 0 ? "succeeded" : "failed with " + status_name(call.info().api, call.status);
}

std::string answer_of(const Call& call) {
    const std::string total = format_size(call[Role::total]);
    return call.info().has(Role::free) ? fmt::format("{} free of {}", format_size(call[Role::free]), total) : total;
}

/// What happened in the recording, and in the replay.
std::pair<std::string, std::string> sides_of(const Difference& difference) {
    const auto side = [&](const Call& call) {
        if (difference.kind == Difference::Kind::answer) return "answered " + answer_of(call);
        if (call.info().effect != Effect::allocate) return outcome_of(call);
        return fmt::format("{} for {}", outcome_of(call), format_size(call.bytes()));
    };
    return {side(difference.recorded), side(difference.replayed)};
}

std::string origin(const State& state, const Difference& difference, const FrameNamer& namer) {
    return printable(origin_of(state, state.stack(difference.recorded.stack), namer));
}

std::vector<Verdict> failures_of(const Played& played, const FrameNamer& namer = {}) {
    return played.trace ? unrecovered(diagnose(played.trace->state, namer)) : std::vector<Verdict>{};
}

bool recorded_a_failure(const Recording& recording) {
    return std::ranges::any_of(recording.processes, [](const Recorded& process) {
        return !unrecovered(diagnose(process.trace.state)).empty();
    });
}

std::string conclusion(const Result& result) {
    const bool recorded = recorded_a_failure(result.recording);
    if (has_failure(result.performance))
        return recorded ? "A failure is left." : "The replay fails, where the recording did not.";
    if (result.answer() == Result::Answer::unknown)
        return "A replay cannot know whether the job would still run out of memory.";
    if (!result.unreplayed.empty()) return "A failure is left that cannot be replayed.";
    return recorded ? "The recorded failure is gone, and no other is left." : "No failure is left.";
}

std::vector<std::string> advice_on(const Reserve& reserve, Result::Answer answer) {
    if (answer == Result::Answer::unknown) {
        if (reserve.least.value_or(0) == 0) return {"It cannot know whether a reserve would help, either."};
        return {fmt::format("The recorded calls need a reserve of {}. It cannot know how much more the job needs.",
                            format_size(*reserve.least))};
    }
    if (!reserve.least) return {"No reserve gets the recorded calls through."};
    if (*reserve.least == 0) return {"The recorded calls need no reserve."};
    std::vector<std::string> lines{
        fmt::format("The least reserve that gets the recorded calls through is {}.", format_size(*reserve.least))};
    if (reserve.allowance > 0) {
        const std::string handles =
            fmt::format("the first handles of {}, and for ", fmt::join(reserve.libraries, " and "));
        lines.push_back(fmt::format("The program stopped there, so allow {} more for {}small allocations.",
                                    format_size(reserve.allowance), reserve.libraries.empty() ? "" : handles));
    }
    lines.push_back(fmt::format("Use: cuguard run --reserve {}M", reserve.advised() / MiB));
    return lines;
}

void print_process(const Result& result, size_t index, const FrameNamer& namer) {
    const State& recorded = result.recording.processes[index].trace.state;
    const Played& played = result.performance.processes[index];
    fmt::print("{} (pid {}): {} calls replayed, with a peak of {} (recorded: {})\n", program_of(recorded.process),
               recorded.process.header.pid, played.outcome.calls,
               format_size(played.trace ? played.trace->state.ledger.peak_bytes : 0),
               format_size(recorded.ledger.peak_bytes));
    if (played.outcome.differences.empty()) fmt::print("  No call went differently.\n");
    for (const Difference& difference : played.outcome.differences) {
        const auto [then, now] = sides_of(difference);
        const std::string at = origin(recorded, difference, namer);
        fmt::print("  {}{}{} {}; in the recording it {}{}\n", difference.recorded.info().name, at.empty() ? "" : " at ",
                   at, now, then, difference.count > 1 ? fmt::format(" (and {} more)", difference.count - 1) : "");
    }
    for (const auto& [id, count] : played.outcome.left_out) fmt::print("  Left out: {} x {}\n", count, info(id).name);
    for (const Verdict& verdict : failures_of(played, namer)) {
        for (const std::string& line : lines_of(verdict)) fmt::print("  {}\n", line);
    }
    for (const Unreplayed& failure : result.unreplayed) {
        if (failure.process != index) continue;
        fmt::print("  Not replayable: {}; cause: {}. {}\n", failure.verdict.headline, failure.verdict.cause,
                   failure.why);
    }
}

}  // namespace

bool has_failure(const Performance& performance) {
    return std::ranges::any_of(performance.processes, [](const Played& played) {
        return played.outcome.stopped || !failures_of(played).empty();
    });
}

Result::Answer Result::answer() const {
    if (has_failure(performance)) return Answer::fails;
    if (unreplayed.empty()) return Answer::passes;
    return std::ranges::all_of(unreplayed, &Unreplayed::may_be_cured) ? Answer::unknown : Answer::fails;
}

void print_text(const Result& result) {
    if (result.card) {
        fmt::print("Replayed on a simulated card: {}\n", sim::to_string(*result.card));
    } else {
        const bool simulated = environment_value(internal_variable::card) != nullptr;
        fmt::print("Replayed on {}\n", simulated ? "the simulated card of the enclosing run" : "this machine's GPU");
    }
    const FrameNamer namer = make_namer();
    for (size_t i = 0; i < result.recording.processes.size(); ++i) print_process(result, i, namer);
    if (!result.unknowns.empty()) fmt::print("What the trace cannot tell:\n  {}\n", fmt::join(result.unknowns, "\n  "));
    if (result.keeps_traces) fmt::print("The replay's own traces: {}\n", printable(result.performance.traces));
    fmt::print("{}\n", conclusion(result));
    if (result.reserve) fmt::print("{}\n", fmt::join(advice_on(*result.reserve, result.answer()), "\n"));
}

void print_json(const Result& result) {
    const FrameNamer namer = make_namer();
    std::vector<Trace> traces;
    Json differences = Json::array();
    Json left_out = Json::array();
    uint64_t calls = 0;
    for (size_t i = 0; const Played& played : result.performance.processes) {
        const State& recorded = result.recording.processes[i++].trace.state;
        const uint32_t pid = recorded.process.header.pid;
        if (played.trace) traces.push_back(*played.trace);
        calls += played.outcome.calls;
        for (const auto& [id, count] : played.outcome.left_out)
            left_out.push_back({{"pid", pid}, {"call", info(id).name}, {"count", count}});
        for (const Difference& difference : played.outcome.differences) {
            const auto [then, now] = sides_of(difference);
            differences.push_back({{"pid", pid},
                                   {"call", difference.recorded.info().name},
                                   {"kind", name_of(difference.kind)},
                                   {"count", difference.count},
                                   {"at", origin(recorded, difference, namer)},
                                   {"recorded", then},
                                   {"replayed", now}});
        }
    }
    Json json = summary_json(traces, namer);
    for (Json& process : json["processes"]) {
        // It is the grafted one, and says nothing of the replay.
        process.erase("ending");
        if (!result.keeps_traces) process["trace"] = nullptr;
    }
    json["simulated"] = result.card.has_value() || json["simulated"] == true;
    for (Json& failure : json["failures"]) failure["replayable"] = true;
    for (const Unreplayed& failure : result.unreplayed) {
        Json entry = failure_json(result.recording.processes[failure.process].trace.state, failure.verdict, namer);
        entry["replayable"] = false;
        entry["why"] = failure.why;
        json["failures"].push_back(entry);
    }
    json["answer"] = name_of(result.answer());
    json["card"] = result.card ? Json(sim::to_string(*result.card)) : Json();
    json["replayed_calls"] = calls;
    json["differences"] = differences;
    json["left_out"] = left_out;
    json["unknowns"] = result.unknowns;
    if (const auto& reserve = result.reserve) {
        const bool is_advised = reserve->least && result.answer() != Result::Answer::unknown;
        json["reserve_bytes"] = is_advised ? Json(reserve->advised()) : Json();
        json["least_reserve_bytes"] = reserve->least ? Json(*reserve->least) : Json();
    }
    cuguard::print_json(json);
}

}  // namespace cuguard::replaying
