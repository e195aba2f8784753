// Causes that lie in the state of the process or of its surroundings.
#include "tracer/base/text.hpp"
#include "tracer/diagnosis/shortage.hpp"

namespace cuguard {

Conclusion during_exit(const Case& problem) {
    if (!problem.failure.is_create()) return {};
    const bool shut_down = problem.cuda_status() == cuda_status::shutting_down;
    const bool implied = problem.probe().exiting && !Shortage(problem).proven && problem.cuda_status() == 0;
    if (!shut_down && !implied) return {};
    return Finding{.likely = !shut_down}
        .saw("The process had begun to exit when the handle was asked for{}.", problem.at(problem.call().stack))
        .advise("join the threads that use the GPU before main returns, and create no handle in a destructor");
}

Conclusion fork_after_init(const Case& problem) {
    const fact::Process& process = problem.state.process.about;
    if (process.parent_call.empty() || problem.cuda_status() != cuda_status::not_initialised) return {};
    const std::string_view origin = process.parent_origin;
    return Finding{}
        .saw("This process was forked from pid {}, which had already started CUDA. CUDA does not survive a fork.",
             process.parent)
        .saw("The parent's first CUDA call was {}{}{}.", process.parent_call, origin.empty() ? "" : ", at ", origin)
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
    if (problem.cuda_status() != cuda_status::device_unavailable) return {};
    // NVML and the driver number the modes alike: 0 shared, 2 prohibited, 3 one process.
    const int64_t mode = problem.nvml().compute_mode.value_or(problem.device().compute_mode.value_or(-1));
    if (mode == 0) return {};
    Finding finding{.likely = mode < 0};
    finding.saw("{}.", problem.cuda_status_text());
    if (mode > 0)
        finding.saw("GPU {} is in {} compute mode.", problem.call().device(), mode == 2 ? "prohibited" : "exclusive");
    const Neighbours neighbours(problem.failure.evidence);
    const auto owner = std::ranges::find_if(neighbours.holders, [](const fact::Holder& h) { return !h.graphics; });
    if (owner != neighbours.holders.end()) finding.saw("{}.", Neighbours::describe(*owner));
    return finding.advise(
        "have each rank choose its own GPU before any other CUDA call, as with torch.cuda.set_device(local_rank)");
}

Conclusion jit_cache(const Case& problem) {
    const fact::Cache& cache = problem.cache();
    const Shortage card(problem);
    const bool plausible = problem.failure.kind == Failure::Kind::call && problem.failure.is_create() &&
                           may_mean_out_of_memory(problem.api(), problem.call().status);
    if (!plausible || cache.problem.empty() || problem.cuda_status() != 0 || !card.free || card.proven) return {};
    return Finding{.likely = true}
        .saw("The driver is healthy and {} is free, but its JIT cache is unusable: {} {}.", format_size(*card.free),
             cache.path, cache.problem)
        .advise("rerun with `cuguard run --fix`, or export CUDA_CACHE_PATH=$(mktemp -d)")
        .advise("for good, repair {} so that it is a directory of your own", shell_quoted(cache.path));
}

}  // namespace cuguard
