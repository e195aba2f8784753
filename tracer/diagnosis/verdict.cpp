#include "tracer/diagnosis/verdict.hpp"

#include <fmt/ranges.h>

#include <csignal>

#include "tracer/base/text.hpp"
#include "tracer/calls/libraries.hpp"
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
    {"library-not-found",
     [](const Case& c) { return c.is_load() && driver_missing(c) ? Conclusion{} : library_not_found(c); }},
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
    {"pool-preallocation", pool_preallocation, true},
    {"other-process", other_process, true},
    {"card-filled", card_filled, true},
};

Finding nothing_found(const Case& problem) {
    Finding finding;
    if (problem.failure.kind == Kind::unfinished) {
        finding.saw("The process {} inside the call{}.", describe_ending(problem.state.process),
                    problem.at(problem.call().stack));
    }
    if (problem.call().info().is_library() && problem.cuda_status() != 0)
        finding.saw("{}.", problem.cuda_status_text());

    std::vector<std::string> ruled_out;
    const Shortage card(problem);
    const fact::Driver& driver = problem.driver();
    if (card.is_short) finding.saw("{} Who holds the rest is unknown.", card.summary(problem));
    if (card.free && !card.is_short) {
        ruled_out.push_back(
            fmt::format("a full card ({} of {} was free)", format_size(*card.free), format_size(card.total)));
    }
    if (driver.version && problem.state.failures.init_status == 0) {
        ruled_out.push_back(
            fmt::format("a missing driver (it supports CUDA {})", cuda_version_text(driver.version.value_or(0))));
    }
    if (driver.context_status == 0) ruled_out.emplace_back("an earlier kernel's error");
    if (!problem.failure.evidence.libraries.empty()) ruled_out.emplace_back("libraries that are missing or mixed");
    if (!ruled_out.empty()) finding.saw("Ruled out: {}.", fmt::join(ruled_out, "; "));

    for (const fact::Library& library : problem.failure.evidence.libraries) {
        if (driver.version && library.cuda.value_or(0) / 10 > driver.version.value_or(0) / 10) {
            finding.saw("{} was built for CUDA {}, newer than the driver's. That usually works.",
                        file_name(library.path), cuda_version_text(library.cuda.value_or(0)));
            break;
        }
    }
    const auto log = split(driver.log, "\n");
    if (!log.empty()) finding.saw("The driver's log ends: {}", log.back());
    return finding.advise("report it with the trace, and the output of `cuguard doctor` and of nvidia-smi");
}

void name_failure(const Case& problem, Verdict& verdict) {
    const Call& call = problem.call();
    verdict.call = problem.is_load() ? "dlopen" : call.info().name;
    verdict.status = status_name(problem.api(), call.status);
    std::string what = "failed with " + verdict.status;
    if (problem.is_load()) {
        verdict.status = "not loaded";
        what = fmt::format("could not load {}", file_name(problem.failure.library));
    } else if (problem.failure.kind == Kind::unfinished) {
        what = verdict.status = "never returned";
    } else if (problem.failure.kind == Kind::suspect) {
        what = "succeeded, but its handle was of no use";
    }
    if (!problem.is_load() && (call.place.device != no_device || call.info().has(Role::device)))
        verdict.device = call.device();

    const fact::Process& process = problem.state.process.about;
    std::string where = fmt::format("pid {}", verdict.pid);
    if (process.rank) where += fmt::format(", rank {}", *process.rank);
    if (verdict.device != no_device)
        where += fmt::format(", {}GPU {}", verdict.simulated ? "simulated " : "", verdict.device);
    if (verdict.device == no_device && verdict.simulated) where += ", simulated card";
    verdict.headline = printable(fmt::format("{} {} ({})", verdict.call, what, where));
}

Verdict judge(const Case& problem, size_t index) {
    const Process& process = problem.state.process;
    Verdict verdict{
        .failure = index,
        .pid = process.header.pid,
        .cause = "unknown",
        .recovered = problem.failure.recovered || process.succeeded(),
        .simulated = process.simulated(),
        .count = problem.failure.count,
        .unix_ns = process.header.start_unix_ns + process.duration(problem.failure.first.end).count(),
        .stack = problem.call().stack,
    };
    name_failure(problem, verdict);

    Conclusion finding;
    for (const Rule& rule : rules) {
        finding = rule.test(problem);
        if (!finding) continue;
        verdict.cause = rule.cause;
        break;
    }
    if (!finding) finding = nothing_found(problem);
    // Programs shrug off failed allocations, starts and loads, so it is never certain that one ended the job.
    verdict.likely = finding->likely || (!problem.failure.is_create() && verdict.cause != "unknown");
    const PythonFrame* line = own_python_frame(problem.state.stack(verdict.stack));
    const std::string at = line != nullptr ? problem.at(verdict.stack) : "";
    const auto has_line = [&](const std::string& text) { return contains(text, at.substr(1) + "."); };
    if (!at.empty() && std::ranges::none_of(finding->evidence, has_line))
        finding->saw("The call was made{}.", at.substr(1));
    std::ranges::transform(finding->evidence, std::back_inserter(verdict.evidence), printable);
    std::ranges::transform(finding->advice, std::back_inserter(verdict.advice), printable);
    return verdict;
}

Prospect prospect_of(const Shortage& card) {
    if (card.neighbours.holders.empty()) {
        return {card.free ? card.others : UINT64_MAX,
                card.free ? fmt::format("other processes hold about {}", format_size(card.others))
                          : "other processes have filled the card"};
    }
    const size_t more = card.neighbours.holders.size() - 1;
    return {card.others, printable(Neighbours::describe(card.neighbours.holders.front())) +
                             (more > 0 ? fmt::format(", and {} more hold less", more) : "")};
}

/// A load is listed only if it stands alone: not made inside a call, and not the cause of a call's failure.
bool is_listed(const State& state, const Failure& failure) {
    if (failure.count == 0) return false;
    if (failure.kind == Kind::suspect) return !state.process.succeeded() && !failure.recovered;
    // A first attempt is recorded one level down. One made inside another call that failed too is that call's story.
    if (failure.call.is(Call::retried) && failure.call.depth > 1) return failure.recovered;
    return failure.kind != Kind::load || failure.call.depth == 0;
}

}  // namespace

std::vector<Verdict> diagnose(const State& state, const FrameNamer& namer) {
    std::vector<Verdict> verdicts;
    for (const Failure& failure : state.failures.list) {
        if (is_listed(state, failure))
            verdicts.push_back(judge({state, failure, namer}, &failure - state.failures.list.data()));
    }
    for (const auto& [thread, creates] : state.ledger.open_creates) {
        if (!state.process.ended()) break;
        const Failure failure = Failures::unfinished(creates.front(), state.ledger);
        verdicts.push_back(judge({state, failure, namer}, SIZE_MAX));
    }
    std::vector<std::string> explained;
    for (const Verdict& verdict : verdicts) {
        if (verdict.call != "dlopen" && !verdict.recovered) explained.push_back(verdict.cause);
    }
    std::erase_if(verdicts,
                  [&](const Verdict& v) { return v.call == "dlopen" && std::ranges::count(explained, v.cause) > 0; });
    std::ranges::stable_sort(verdicts, {}, &Verdict::unix_ns);
    return verdicts;
}

std::optional<Prospect> prospect(const State& state, const Failure& failure) {
    const FrameNamer no_namer;
    const Case problem{state, failure, no_namer};
    const Shortage card(problem);
    const auto* rule = std::ranges::find_if(rules, [&](const Rule& r) { return r.test(problem).has_value(); });
    if (!card.is_short || (rule != std::end(rules) && !rule->memory_would_help)) return std::nullopt;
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
        } else if (verdict.call == "dlopen" && verdict.evidence.front() != same->evidence.front()) {
            same->evidence.push_back(verdict.evidence.front());
        }
    }
    return told;
}

std::vector<std::string> lines_of(const Verdict& verdict) {
    std::vector<std::string> lines{verdict.headline};
    if (verdict.count > 1 && verdict.call != "dlopen") lines[0] += fmt::format(", {} times", verdict.count);
    lines.push_back(fmt::format("cause: {}{}", verdict.cause, verdict.likely ? " (likely)" : ""));
    for (const std::string& line : verdict.evidence) lines.push_back("  " + line);
    for (const std::string& line : verdict.advice)
        lines.push_back((&line == verdict.advice.data() ? "fix: " : "     ") + line);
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
