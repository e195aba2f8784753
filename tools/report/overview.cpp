#include "tools/report/overview.hpp"

#include <fmt/ranges.h>

#include <set>

#include "tracer/base/text.hpp"

namespace cuguard {
namespace {

constexpr size_t ranges_named = 8;

using Members = std::vector<const Member*>;

/// "ranks 0-2, 5", or pids if any has no rank.
std::string names_of(const Members& members) {
    const bool ranked =
        std::ranges::all_of(members, [](const Member* m) { return m->process().about.rank.has_value(); });
    std::set<uint64_t> numbers;
    for (const Member* member : members)
        numbers.insert(ranked ? member->process().about.rank.value_or(0) : member->process().header.pid);
    std::vector<std::string> ranges;
    for (auto next = numbers.begin(); next != numbers.end() && ranges.size() <= ranges_named;) {
        const uint64_t first = *next;
        uint64_t last = first;
        for (++next; next != numbers.end() && *next == last + 1; ++next) ++last;
        ranges.push_back(first == last ? std::to_string(first) : fmt::format("{}-{}", first, last));
    }
    if (ranges.size() > ranges_named) ranges.back() = "...";
    return fmt::format("{}{} {}", ranked ? "rank" : "pid", numbers.size() > 1 ? "s" : "", fmt::join(ranges, ", "));
}

/// Keeps the first value under each key, in order of arrival, and the processes that had one.
template <class Value>
class Merger {
public:
    void add(const std::string& key, const Value& value, const Member& member) {
        const auto [entry, added] = index_.try_emplace(key, groups.size());
        if (added) groups.emplace_back(value, Members{});
        Members& members = groups[entry->second].second;
        if (members.empty() || members.back() != &member) members.push_back(&member);
    }

    std::vector<std::pair<Value, Members>> groups;

private:
    std::map<std::string, size_t> index_;
};

std::vector<std::string> sentences(const Merger<std::string>& merger, bool several) {
    std::vector<std::string> lines;
    lines.reserve(merger.groups.size());
    for (const auto& [text, members] : merger.groups)
        lines.push_back(several ? fmt::format("{} [{}]", text, names_of(members)) : text);
    return lines;
}

std::vector<GrowthNotice> merge_growth(const std::vector<Member>& members, const FrameNamer& namer) {
    Merger<Growing> merger;
    for (const Member& member : members) {
        // Its verdict says it all.
        if (member.failure && member.failure->cause == "tensor-leak") continue;
        for (const PoolSummary& pool : member.state().pools()) {
            const std::optional<Growing> growing = growing_in(*member.trace, pool, namer);
            if (!growing) continue;
            const std::string first_line = growing->lines.empty() ? "" : growing->lines.front().place;
            merger.add(first_line, *growing, member);
        }
    }
    std::vector<GrowthNotice> notices;
    for (const auto& [first, sharers] : merger.groups) {
        notices.push_back(growth_notice(sharers.front()->state(), first));
        if (members.size() > 1) notices.back().text += fmt::format(" [{}]", names_of(sharers));
    }
    return notices;
}

std::string key_of(const Verdict& verdict) { return verdict.call + " " + verdict.status + " " + verdict.cause; }

bool ended_badly(const Process& process) { return process.ended() && !process.succeeded(); }

Member judge(const Trace& trace, const FrameNamer& namer) {
    Member member{&trace, diagnose(trace.state, namer)};
    std::ranges::stable_sort(member.verdicts, {}, precedence);
    const auto first = std::ranges::find(member.verdicts, false, &Verdict::recovered);
    if (first != member.verdicts.end()) member.failure = *first;
    return member;
}

void put_in_order(std::vector<Member>& members) {
    std::ranges::stable_sort(members, {}, [](const Member& member) {
        const Process& process = member.process();
        // One that merely vanished may have been a worker that left through _exit.
        const bool known_to_have_failed = ended_badly(process) && !process.vanished;
        return std::tuple(!member.failure, member.failure ? precedence(*member.failure) : std::pair(false, 0UL),
                          !known_to_have_failed, ~member.state().ledger.peak_bytes, process.about.rank.value_or(0));
    });
}

std::vector<MergedVerdict> merge_verdicts(const std::vector<Member>& members) {
    std::vector<std::pair<Verdict, const Member*>> all;
    for (const Member& member : members) {
        for (Verdict& verdict : unrecovered(member.verdicts)) all.emplace_back(std::move(verdict), &member);
    }
    std::ranges::stable_sort(all, {}, [](const auto& entry) { return precedence(entry.first); });
    Merger<Verdict> merger;
    for (const auto& [verdict, member] : all) merger.add(key_of(verdict), verdict, *member);
    std::vector<MergedVerdict> merged;
    for (auto& [verdict, others] : merger.groups) {
        others.erase(others.begin());
        merged.push_back({verdict, others.empty()
                                       ? ""
                                       : fmt::format("The same in {}: {}.", counted(others.size(), "more process"),
                                                     names_of(others))});
    }
    return merged;
}

bool was_refused_by_pool(const Member& member) {
    const std::vector<Failure>& failures = member.state().failures.list;
    return member.failure && member.failure->failure < failures.size() &&
           failures[member.failure->failure].kind == Failure::Kind::pool;
}

std::string title_of(const std::vector<Member>& members) {
    const Member& first = members.front();
    if (members.size() == 1) return first.summary();
    if (!first.failure) return counted(members.size(), "process");
    const auto failed = std::ranges::count_if(members, [](const Member& member) { return member.failure.has_value(); });
    const std::string_view what = std::ranges::any_of(members, was_refused_by_pool) ? "requests" : "calls";
    return fmt::format("First to fail: {}, cause: {}. GPU {} failed in {} of {} processes", first.name(),
                       first.failure->cause, what, failed, members.size());
}

/// Empty unless a process that had GPU memory ended badly. A pool that was seen would have told of its refusal.
std::string pool_hint(const std::vector<Member>& members) {
    const auto failed = std::ranges::find_if(
        members, [](const Member& m) { return ended_badly(m.process()) && m.state().ledger.peak_bytes > 0; });
    if (failed == members.end() || failed->devices().empty()) return {};
    const std::vector<Part> parts = at_peak(*failed->trace, failed->devices().front()).parts;
    if (parts.empty() || parts.front().kind != Part::Kind::allocations) return {};
    return fmt::format(
        "An out-of-memory error inside a framework's own pool ({} here) would be invisible to cuguard. If the job "
        "died of one, a smaller batch may help.",
        format_size(parts.front().bytes));
}

}  // namespace

std::string Member::name() const { return names_of({this}); }

std::string Member::summary() const {
    return fmt::format("{} (pid {}{}) {}, after {}", program_of(process()), process().header.pid,
                       process().about.rank ? ", " + name() : "", describe_ending(process()),
                       counted(state().calls, "call"));
}

std::vector<std::string> Member::row() const {
    return {process().about.rank ? std::to_string(*process().about.rank) : "",
            std::to_string(process().header.pid),
            printable(process().about.host),
            program_of(process()),
            format_size(state().ledger.peak_bytes),
            describe_ending(process()),
            failure ? failure->cause : ""};
}

std::vector<int> Member::devices() const {
    std::vector<int> devices = devices_of(state());
    const std::optional<Breakdown> failed = failure ? at_failure(state(), *failure) : std::nullopt;
    std::ranges::stable_sort(devices, std::greater{},
                             [&](int device) { return state().ledger.gpus[device].peak_bytes; });
    if (failed) {
        std::erase(devices, failed->device);
        devices.insert(devices.begin(), failed->device);
    }
    return devices;
}

std::optional<Breakdown> Member::failure_on(int device) const {
    std::optional<Breakdown> failed = failure ? at_failure(state(), *failure) : std::nullopt;
    return failed && failed->device == device ? failed : std::nullopt;
}

Overview::Overview(std::span<const Trace> traces, const FrameNamer& namer) {
    for (const Trace& trace : traces) members.push_back(judge(trace, namer));
    put_in_order(members);
    verdicts = merge_verdicts(members);
    title = title_of(members);
    growth = merge_growth(members, namer);

    Merger<std::string> under_way;
    Merger<std::string> survived;
    Merger<std::string> done;
    Merger<std::string> limits;
    for (const Member& member : members) {
        const State& state = member.state();
        simulated |= state.process.simulated();
        for (const auto& [thread, creates] : state.ledger.open_creates) {
            if (state.process.ended()) break;
            const std::string origin = printable(origin_of(state, state.stack(creates.front().stack), namer));
            const std::string text = fmt::format("{}{} has not returned.", creates.front().info().name,
                                                 origin.empty() ? "" : " at " + origin);
            under_way.add(text, text, member);
        }
        for (const Verdict& verdict : member.verdicts) {
            const std::string times = verdict.count > 1 ? fmt::format(", {} times", verdict.count) : "";
            if (verdict.recovered)
                survived.add(key_of(verdict),
                             fmt::format("Recovered: {}{}; cause: {}", verdict.headline, times, verdict.cause), member);
        }
        for (const auto& [kind, record] : state.interventions) {
            const std::string more = record.count > 1 ? fmt::format(" (the first of {})", record.count) : "";
            done.add(kind, "cuguard " + printable(record.first.text) + more, member);
        }
        // Those that differ only in a number are one.
        for (const std::string& line : caveats_of_report(*member.trace))
            limits.add(fmt::to_string(fmt::join(split(line, "0123456789"), "")), line, member);
    }
    const bool several = members.size() > 1;
    outcome = sentences(under_way, several);
    recovered = sentences(survived, several);
    interventions = sentences(done, several);
    caveats = sentences(limits, several);
    if (!verdicts.empty()) return;
    outcome.insert(outcome.begin(), recovered.empty() ? "No GPU call failed." : "No GPU call failed for good.");
    if (std::string hint = pool_hint(members); !hint.empty()) outcome.push_back(std::move(hint));
}

}  // namespace cuguard
