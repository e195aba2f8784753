#include "tools/replay/unreplayed.hpp"

#include <fmt/format.h>

#include "tools/common/names.hpp"

namespace cuguard::replaying {
namespace {

std::vector<Verdict> standing_verdicts(const State& state, const FrameNamer& namer = {}) {
    std::vector<Verdict> verdicts = diagnose(state, namer);
    std::erase_if(verdicts, [](const Verdict& verdict) { return verdict.recovered; });
    return verdicts;
}

constexpr const char* inside_a_pool =
    "It was refused inside a framework's pool, which is not replayed, and the trace cannot tell how much more the job "
    "would have asked for.";

bool is_inside_a_pool(const State& state, const Verdict& verdict) {
    const std::vector<Failure>& failures = state.failures.list;
    return verdict.failure < failures.size() && failures[verdict.failure].kind == Failure::Kind::pool;
}

bool comes_back(const Verdict& verdict, const Played& played) {
    if (!played.trace) return false;
    return std::ranges::count(diagnose(played.trace->state), verdict.call, &Verdict::call) > 0;
}

bool still_stands(const Verdict& verdict, const Played& played) {
    if (played.outcome.stopped) return true;
    if (!played.trace) return false;
    return std::ranges::count(standing_verdicts(played.trace->state), verdict.call, &Verdict::call) > 0;
}

/// The framework whose pool made the request, if one did. Without a stack, any that was loaded may have.
std::optional<std::string_view> requesting_framework(const State& state, const Failure& refusal) {
    if (const Framework* framework = framework_of(state, state.stack(refusal.call.stack))) return framework->name;
    if (refusal.call.stack != 0 || refusal.evidence.frameworks.empty()) return std::nullopt;
    return refusal.evidence.frameworks.front().name;
}

/// Whether the line that was refused held memory already, as a loop or an allocator of the program's own does.
bool was_adding_up(const State& state, const Failure& refusal) {
    return std::ranges::any_of(refusal.holdings, [&](const Holding& holding) {
        const Site& site = state.ledger.sites[holding.site];
        return !site.handles && site.stack == refusal.call.stack;
    });
}

/// Empty if there is no sign that it had.
std::string why_it_had_more_to_ask(const State& state, const Verdict& verdict) {
    if (!is_shortage(state, verdict)) return {};
    const Failure& failure = state.failures.list[verdict.failure];
    if (failure.call.info().effect != Effect::allocate) return {};
    if (const auto framework = requesting_framework(state, failure)) {
        return fmt::format(
            "That request would now be granted, but it was one of many for {}'s pool, and the trace cannot tell how "
            "much more the job would have asked for.",
            *framework);
    }
    if (!was_adding_up(state, failure)) return {};
    return "That request would now be granted, but it was one of a series, and the trace cannot tell how much more the "
           "job would have asked for.";
}

}  // namespace

std::vector<Unreplayed> find_unreplayed(const Recording& recording, const Performance& baseline) {
    std::vector<Unreplayed> found;
    const FrameNamer namer = make_namer();
    for (size_t i = 0; i < recording.processes.size(); ++i) {
        const State& state = recording.processes[i].trace.state;
        for (const Verdict& verdict : standing_verdicts(state, namer)) {
            if (is_inside_a_pool(state, verdict)) {
                found.push_back({i, verdict, inside_a_pool, true});
            } else if (!is_shortage(state, verdict)) {
                found.push_back({i, verdict, "It did not come from a lack of GPU memory."});
            } else if (comes_back(verdict, baseline.processes[i])) {
                continue;
            } else if (state.dropped_calls > 0) {
                found.push_back({i, verdict, "It may be among the calls that --max-trace dropped."});
            } else {
                found.push_back({i, verdict, "It does not come back on the rebuilt card."});
            }
        }
    }
    return found;
}

std::vector<Unreplayed> find_unproven_cures(const Recording& recording, const Performance& baseline,
                                            const Performance& what_if) {
    std::vector<Unreplayed> found;
    const FrameNamer namer = make_namer();
    for (size_t i = 0; i < recording.processes.size(); ++i) {
        const State& state = recording.processes[i].trace.state;
        for (const Verdict& verdict : standing_verdicts(state, namer)) {
            if (!comes_back(verdict, baseline.processes[i]) || still_stands(verdict, what_if.processes[i])) continue;
            std::string why = why_it_had_more_to_ask(state, verdict);
            if (!why.empty()) found.push_back({i, verdict, std::move(why), true});
        }
    }
    return found;
}

}  // namespace cuguard::replaying
