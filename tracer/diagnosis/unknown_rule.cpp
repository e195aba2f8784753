// What can still be said when no cause fits.
#include <fmt/ranges.h>

#include "tracer/base/text.hpp"
#include "tracer/calls/libraries.hpp"
#include "tracer/diagnosis/shortage.hpp"
#include "tracer/diagnosis/verdict.hpp"

namespace cuguard {
namespace {

/// Only what there is evidence against.
std::vector<std::string> ruled_out(const Case& problem, const Shortage& card) {
    std::vector<std::string> causes;
    const fact::Driver& driver = problem.driver();
    if (card.free && !card.is_short) {
        causes.push_back(
            fmt::format("a full card ({} of {} was free)", format_size(*card.free), format_size(card.total)));
    }
    if (driver.version && problem.state.failures.init_status == 0) {
        causes.push_back(fmt::format("a missing driver (it supports CUDA {})", cuda_version_text(*driver.version)));
    }
    if (driver.context_status == 0) causes.emplace_back("an earlier kernel's error");
    if (!problem.evidence().libraries.empty()) causes.emplace_back("libraries that are missing or mixed");
    return causes;
}

const fact::Library* library_newer_than_driver(const Case& problem) {
    const std::optional<int> supported = problem.driver().version;
    if (!supported) return nullptr;
    for (const fact::Library& library : problem.evidence().libraries) {
        if (library.cuda && version_less(cuda_version_text(*supported), cuda_version_text(*library.cuda)))
            return &library;
    }
    return nullptr;
}

}  // namespace

Finding unknown_cause(const Case& problem) {
    Finding finding;
    if (problem.failure.kind == Failure::Kind::unfinished) {
        finding.saw("The process {} inside the call{}.", describe_ending(problem.state.process),
                    problem.at(problem.call().stack));
    }
    if (problem.call().info().is_library() && problem.cuda_status() != 0)
        finding.saw("{}.", problem.cuda_status_text());

    const Shortage card(problem);
    if (card.is_short) finding.saw("{} Who holds the rest is unknown.", card.summary(problem));
    const std::vector<std::string> causes = ruled_out(problem, card);
    if (!causes.empty()) finding.saw("Ruled out: {}.", fmt::join(causes, "; "));

    if (const fact::Library* library = library_newer_than_driver(problem)) {
        finding.saw("{} was built for CUDA {}, newer than the driver's. That usually works.", file_name(library->path),
                    cuda_version_text(*library->cuda));
    }
    const std::vector<std::string_view> log = split(problem.driver().log, "\n");
    if (!log.empty()) finding.saw("The driver's log ends: {}", log.back());
    return finding.advise("report it with the trace, and the output of `cuguard doctor` and of nvidia-smi");
}

}  // namespace cuguard
