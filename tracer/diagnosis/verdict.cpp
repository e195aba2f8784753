// From failures to verdicts. Each failure that stands by itself is put to the rules in a fixed order, and the first
// that holds names the cause. Then verdicts that would only repeat one another are dropped.
#include "tracer/diagnosis/verdict.hpp"

#include <csignal>

#include "tracer/base/text.hpp"
#include "tracer/diagnosis/shortage.hpp"

namespace cuguard {
namespace {

using Kind = Failure::Kind;

struct Rule {
    std::string_view cause;
    Conclusion (*test)(const Case&);
    bool memory_would_help = false;
};

/// The first that holds is the cause. A status code says little, so a broken context or installation is ruled out
/// before memory is blamed.
constexpr Rule rules[] = {
    {"limit-reached", limit_reached},
    {"during-exit", during_exit},
    {"fork-after-init", fork_after_init},
    {"sticky-error", sticky_error},
    {"mixed-libraries", mixed_libraries},
    {"library-not-found", library_not_found},
    {"driver-missing", driver_missing},
    {"stub-driver", stub_driver},
    {"driver-mismatch", driver_mismatch},
    {"no-device", no_device_found},
    {"driver-too-old", driver_too_old},
    {"driver-wedged", driver_wedged},
    {"exclusive-mode", exclusive_mode},
    {"during-capture", during_capture},
    {"cudnn-rejected", cudnn_rejected},
    {"gpu-unsupported", gpu_unsupported},
    {"request-too-large", request_too_large},
    {"host-memory", host_memory},
    {"jit-cache", jit_cache},
    {"handle-leak", handle_leak, true},
    {"tensor-leak", tensor_leak, true},
    {"idle-cache", idle_cache, true},
    {"fragmentation", fragmentation},
    {"pool-capped", pool_capped},
    {"pool-preallocation", pool_preallocation, true},
    {"other-process", other_process, true},
    {"card-filled", card_filled, true},
};

/// Stands for the failed call in the verdict on a load.
constexpr std::string_view load_call = "dlopen";
constexpr std::string_view no_cause = "unknown";

bool is_of_load(const Verdict& verdict) { return verdict.call == load_call; }

struct Answer {
    const Rule* rule = nullptr;  ///< null if none holds
    Finding finding;
};

Answer apply_rules(const Case& problem) {
    for (const Rule& rule : rules) {
        if (Conclusion finding = rule.test(problem)) return {&rule, std::move(*finding)};
    }
    return {nullptr, unknown_cause(problem)};
}

/// "pid 812, rank 3, GPU 0".
std::string whereabouts(const Process& process, int device) {
    std::string text = fmt::format("pid {}", process.header.pid);
    if (process.about.rank) text += fmt::format(", rank {}", *process.about.rank);
    if (device == no_device && process.simulated()) return text + ", simulated card";
    if (device == no_device) return text;
    if (process.simulated()) return text + fmt::format(", simulated GPU {}", device);
    return text + fmt::format(", GPU {}", device);
}

/// Fills in the call, its status and its GPU, and the headline that is made of them.
void name_failure(const Case& problem, Verdict& verdict) {
    const Call& call = problem.call();
    verdict.call = call.name();
    verdict.status = status_name(problem.api(), call.status);
    if (call.place.device != no_device || call.info().has(Role::device)) verdict.device = call.device();

    std::string outcome = "failed with " + verdict.status;
    if (problem.is_load()) {
        verdict.call = load_call;
        verdict.status = "not loaded";
        verdict.device = no_device;
        outcome = fmt::format("could not load {}", file_name(problem.failure.library));
    } else if (problem.failure.kind == Kind::unfinished) {
        outcome = verdict.status = "never returned";
    } else if (problem.failure.kind == Kind::suspect) {
        outcome = "succeeded, but its handle was of no use";
    }
    std::string subject = verdict.call;
    if (problem.failure.kind == Kind::pool) {
        subject = problem.refusing_pool() != nullptr ? problem.asker() : "A pool";
        outcome = "found no room for " + format_size(call.bytes());
        verdict.status = "no room";
    }
    verdict.headline =
        printable(fmt::format("{} {} ({})", subject, outcome, whereabouts(problem.state.process, verdict.device)));
}

/// Adds the line of Python that made the call, unless the rule has named it.
void mention_python_line(const Case& problem, Finding& finding) {
    const auto has_line = [&](uint32_t id) { return own_python_frame(problem.state.stack(id)).has_value(); };
    uint32_t stack = problem.call().stack;
    // A framework's own thread has no Python frames, but works for a line that has.
    for (const PoolAtFailure& then : problem.failure.pools) {
        if (!has_line(stack)) stack = then.caller;
    }
    if (!has_line(stack)) return;
    const std::string ending = fmt::format(" at {}.", problem.origin(stack));
    if (std::ranges::any_of(finding.evidence, [&](const std::string& line) { return contains(line, ending); })) return;
    finding.saw("The {} was made{}", problem.failure.kind == Kind::pool ? "request" : "call", ending);
}

Verdict judge(const Case& problem, size_t index) {
    const Process& process = problem.state.process;
    Verdict verdict{
        .failure = index,
        .pid = process.header.pid,
        .cause = std::string(no_cause),
        .recovered = problem.failure.recovered || process.succeeded(),
        .simulated = process.simulated(),
        .count = problem.failure.count,
        .unix_ns = process.header.start_unix_ns + process.duration(problem.failure.first.end).count(),
        .stack = problem.call().stack,
    };
    name_failure(problem, verdict);

    auto [rule, finding] = apply_rules(problem);
    if (rule != nullptr) {
        verdict.cause = rule->cause;
        // Programs shrug off failed allocations, starts and loads, so it is never certain that one ended the job.
        verdict.likely = finding.likely || (!problem.failure.is_create() && problem.failure.kind != Kind::pool);
    }
    mention_python_line(problem, finding);
    std::ranges::transform(finding.evidence, std::back_inserter(verdict.evidence), printable);
    std::ranges::transform(finding.advice, std::back_inserter(verdict.advice), printable);
    return verdict;
}

Prospect prospect_of(const Shortage& card) {
    const std::vector<fact::Holder>& holders = card.neighbours.holders;
    if (holders.empty() && !card.free) return {UINT64_MAX, "other processes have filled the card"};
    if (holders.empty()) return {card.others, "other processes hold about " + format_size(card.others)};
    std::string text = printable(Neighbours::describe(holders.front()));
    if (holders.size() > 1) text += fmt::format(", and {} more hold less", holders.size() - 1);
    return {card.others, text};
}

/// A load is listed only if it stands alone: not made inside a call, and not the cause of a call's failure.
bool is_listed(const State& state, const Failure& failure) {
    if (failure.count == 0 || failure.absorbed) return false;
    if (failure.kind == Kind::suspect) return !state.process.succeeded() && !failure.recovered;
    // A first attempt is recorded one level down. One made inside another call that failed too is that call's story.
    if (failure.call.is(Call::retried) && failure.call.depth > 1) return failure.recovered;
    return failure.kind != Kind::load || failure.call.depth == 0;
}

/// A load needs no verdict of its own if a call failed of the same cause.
void drop_explained_loads(std::vector<Verdict>& verdicts) {
    std::vector<std::string> explained;
    for (const Verdict& verdict : verdicts) {
        if (!is_of_load(verdict) && !verdict.recovered) explained.push_back(verdict.cause);
    }
    std::erase_if(verdicts, [&](const Verdict& verdict) {
        return is_of_load(verdict) && std::ranges::count(explained, verdict.cause) > 0;
    });
}

}  // namespace

std::vector<Verdict> diagnose(const State& state, const FrameNamer& namer) {
    std::vector<Verdict> verdicts;
    const std::vector<Failure>& failures = state.failures.list;
    for (size_t index = 0; index < failures.size(); ++index) {
        if (is_listed(state, failures[index])) verdicts.push_back(judge({state, failures[index], namer}, index));
    }
    if (state.process.ended()) {
        for (const auto& [thread, creates] : state.ledger.open_creates) {
            const Failure failure = Failures::unfinished(creates.front(), state.ledger);
            verdicts.push_back(judge({state, failure, namer}, SIZE_MAX));
        }
    }
    drop_explained_loads(verdicts);
    std::ranges::stable_sort(verdicts, {}, &Verdict::unix_ns);
    return verdicts;
}

std::optional<Prospect> prospect(const State& state, const Failure& failure) {
    const FrameNamer no_namer;
    const Case problem{state, failure, no_namer};
    const Shortage card(problem);
    if (!card.is_short) return std::nullopt;
    const Rule* rule = apply_rules(problem).rule;
    if (rule != nullptr && !rule->memory_would_help) return std::nullopt;
    return prospect_of(card);
}

std::vector<Verdict> untold(const State& state, const FrameNamer& namer) {
    std::vector<Verdict> verdicts = unrecovered(diagnose(state, namer));
    std::erase_if(verdicts, [&](const Verdict& verdict) { return state.told.contains(verdict.cause); });
    return verdicts;
}

std::vector<Verdict> unrecovered(std::vector<Verdict> verdicts) {
    std::vector<Verdict> told;
    for (Verdict& verdict : verdicts) {
        if (verdict.recovered) continue;
        const auto same = std::ranges::find(told, verdict.cause, &Verdict::cause);
        if (same == told.end()) {
            told.push_back(std::move(verdict));
        } else if (is_of_load(verdict) && !verdict.evidence.empty() &&
                   std::ranges::count(same->evidence, verdict.evidence.front()) == 0) {
            // The first line names the library, so each one that is missing is mentioned.
            same->evidence.push_back(verdict.evidence.front());
        }
    }
    return told;
}

std::vector<std::string> lines_of(const Verdict& verdict) {
    std::vector<std::string> lines{verdict.headline};
    if (verdict.count > 1 && !is_of_load(verdict)) lines[0] += fmt::format(", {} times", verdict.count);
    lines.push_back(fmt::format("cause: {}{}", verdict.cause, verdict.likely ? " (likely)" : ""));
    for (const std::string& line : verdict.evidence) lines.push_back("  " + line);
    const char* margin = "fix: ";
    for (const std::string& line : verdict.advice) lines.push_back(std::exchange(margin, "     ") + line);
    return lines;
}

std::string describe_ending(const Process& process) {
    const int code = process.header.ending_code;
    if (process.header.ending == format::Ending::exited) return fmt::format("exited with status {}", code);
    if (process.header.ending != format::Ending::signalled) return process.vanished ? "ended" : "is still running";
    constexpr std::pair<int, std::string_view> names[] = {
        {SIGHUP, "SIGHUP"},   {SIGINT, "SIGINT"},   {SIGABRT, "SIGABRT"}, {SIGBUS, "SIGBUS"},
        {SIGKILL, "SIGKILL"}, {SIGSEGV, "SIGSEGV"}, {SIGTERM, "SIGTERM"}};
    for (const auto& [number, name] : names) {
        if (number == code) return fmt::format("was killed by {}", name);
    }
    return fmt::format("was killed by signal {}", code);
}

}  // namespace cuguard
