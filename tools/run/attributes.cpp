#include "tools/run/attributes.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <tuple>

#include "tools/run/processes.hpp"
#include "tracer/base/system.hpp"

namespace cuguard {
namespace {

constexpr int io_priority_of_process = 1;  // IOPRIO_WHO_PROCESS, which glibc does not declare

cpu_set_t processors_of(pid_t pid) {
    cpu_set_t processors{};
    sched_getaffinity(pid, sizeof processors, &processors);
    return processors;
}

Attributes own_attributes() {
    Attributes own{.nice = getpriority(PRIO_PROCESS, 0),
                   .policy = sched_getscheduler(0),
                   .io_priority = syscall(SYS_ioprio_get, io_priority_of_process, 0),
                   .processors = processors_of(0),
                   .oom_adjustment = read_file("/proc/self/oom_score_adj")};
    sched_getparam(0, &own.priority);
    for (size_t resource = 0; resource < own.limits.size(); ++resource)
        getrlimit(static_cast<__rlimit_resource>(resource), &own.limits[resource]);
    return own;
}

void pass_on_priorities(const Attributes& before, const Attributes& now, pid_t job) {
    if (now.nice != before.nice) setpriority(PRIO_PROCESS, job, now.nice);
    if (now.policy != before.policy || now.priority.sched_priority != before.priority.sched_priority)
        sched_setscheduler(job, now.policy, &now.priority);
    if (now.io_priority != before.io_priority) syscall(SYS_ioprio_set, io_priority_of_process, job, now.io_priority);
}

/// A change of the cpuset looks the same as taskset, and must not unpin a job that has pinned itself.
void pass_on_processors(const Attributes& before, const Attributes& now, pid_t job) {
    if (CPU_EQUAL(&now.processors, &before.processors)) return;
    const cpu_set_t jobs = processors_of(job);
    if (CPU_EQUAL(&jobs, &before.processors)) sched_setaffinity(job, sizeof now.processors, &now.processors);
}

void pass_on_limits(const Attributes& before, const Attributes& now, pid_t job) {
    for (size_t resource = 0; resource < now.limits.size(); ++resource) {
        const rlimit& limit = now.limits[resource];
        const rlimit& old = before.limits[resource];
        if (limit.rlim_cur == old.rlim_cur && limit.rlim_max == old.rlim_max) continue;
        prlimit(job, static_cast<__rlimit_resource>(resource), &limit, nullptr);
    }
}

void pass_on_oom_adjustment(const Attributes& before, const Attributes& now, pid_t job) {
    if (now.oom_adjustment == before.oom_adjustment || !proc_is_ours()) return;
    const Descriptor file(open(fmt::format("/proc/{}/oom_score_adj", job).c_str(), O_WRONLY | O_CLOEXEC));
    std::ignore = write(file.get(), now.oom_adjustment.data(), now.oom_adjustment.size());
}

}  // namespace

AttributeMirror::AttributeMirror() : last_(own_attributes()) {}

void AttributeMirror::pass_changes_to(pid_t job) {
    Attributes now = own_attributes();
    pass_on_priorities(last_, now, job);
    pass_on_processors(last_, now, job);
    pass_on_limits(last_, now, job);
    pass_on_oom_adjustment(last_, now, job);
    last_ = std::move(now);
}

}  // namespace cuguard
