// Causes that lie in the state of the process or of its surroundings.
#include "tracer/base/text.hpp"
#include "tracer/diagnosis/shortage.hpp"

namespace cuguard {
namespace {

/// NVML's answer is from after the failure, and the driver's from when the GPU was first used.
std::optional<int> compute_mode_of(const Case& problem) {
    if (problem.nvml().compute_mode) return problem.nvml().compute_mode;
    return problem.device().compute_mode;
}

}  // namespace

Conclusion during_exit(const Case& problem) {
    if (!problem.failure.is_create()) return {};
    const bool said_so = problem.cuda_status() == cuda_status::shutting_down;
    const bool implied = problem.probe().exiting && problem.cuda_status() == 0 && !Shortage(problem).proven;
    if (!said_so && !implied) return {};
    return Finding{.likely = !said_so}
        .saw("The process had begun to exit when the handle was asked for{}.", problem.at(problem.call().stack))
        .advise("join the threads that use the GPU before main returns, and create no handle in a destructor");
}

Conclusion fork_after_init(const Case& problem) {
    const fact::Process& process = problem.state.process.about;
    if (process.parent_call.empty() || problem.cuda_status() != cuda_status::not_initialised) return {};
    std::string first_call = process.parent_call;
    if (!process.parent_origin.empty()) first_call += ", at " + process.parent_origin;
    return Finding{}
        .saw("This process was forked from pid {}, which had already started CUDA. CUDA does not survive a fork.",
             process.parent)
        .saw("The parent's first CUDA call was {}.", first_call)
        .advise("start workers with multiprocessing.set_start_method(\"spawn\"), or fork before that call");
}

Conclusion sticky_error(const Case& problem) {
    if (!is_sticky(problem.cuda_status())) return {};
    return Finding{}
        .saw("{}.", problem.cuda_status_text())
        .saw("An earlier kernel failed, and every later call in this context fails with it.")
        .advise(
            "rerun with CUDA_LAUNCH_BLOCKING=1 to find that kernel; check indices, and labels against the number of "
            "classes");
}

Conclusion during_capture(const Case& problem) {
    const bool said_so = is_capture_error(problem.cuda_status());
    const bool implied = problem.failure.open_captures > 0 && problem.failure.is_create() && !Shortage(problem).proven;
    if (!said_so && !implied) return {};
    return Finding{.likely = !said_so}
        .saw("A stream capture was open, and {} may not allocate during one{}.", problem.asker(),
             problem.at(problem.call().stack))
        .advise("run one step as a warm-up before the capture, on the same thread, so that its handles exist");
}

Conclusion exclusive_mode(const Case& problem) {
    const std::optional<int> mode = compute_mode_of(problem);
    if (problem.cuda_status() != cuda_status::device_unavailable || mode == fact::compute_mode::shared) return {};

    Finding finding{.likely = !mode};
    finding.saw("{}.", problem.cuda_status_text());
    if (mode == fact::compute_mode::prohibited) {
        finding.saw("GPU {} is in prohibited compute mode.", problem.call().device());
    } else if (mode) {
        finding.saw("GPU {} is in exclusive compute mode.", problem.call().device());
    }
    const Neighbours neighbours(problem.evidence());
    const auto owner = std::ranges::find(neighbours.holders, false, &fact::Holder::graphics);
    if (owner != neighbours.holders.end()) finding.saw("{}.", Neighbours::describe(*owner));
    return finding.advise(
        "have each rank choose its own GPU before any other CUDA call, as with torch.cuda.set_device(local_rank)");
}

/// No mechanism is documented for this, so it is only named where a create failed vaguely and all else is well.
Conclusion jit_cache(const Case& problem) {
    const fact::Cache& cache = problem.cache();
    if (cache.problem.empty() || !problem.returned_error() || !problem.failure.is_create()) return {};
    if (!may_mean_out_of_memory(problem.api(), problem.call().status) || problem.cuda_status() != 0) return {};
    const Shortage card(problem);
    if (!card.free || card.proven) return {};
    return Finding{.likely = true}
        .saw("The driver is healthy and {} is free, but its JIT cache is unusable: {} {}.", format_size(*card.free),
             cache.path, cache.problem)
        .advise("rerun with `cuguard run --fix`, or export CUDA_CACHE_PATH=$(mktemp -d)")
        .advise("for good, repair {} so that it is a directory of your own", shell_quoted(cache.path));
}

}  // namespace cuguard
