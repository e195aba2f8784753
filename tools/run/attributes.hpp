// Passes on what is done to our pid by renice, taskset, chrt, ionice, prlimit and choom.
//
// Nothing tells a process of such a change, so we compare our attributes with what they were at the last look. Only one
// that has changed is passed on, so that the job's own choices stand until someone overrules them.
#pragma once

#include <sched.h>
#include <sys/resource.h>

#include <array>
#include <string>

namespace cuguard {

struct Attributes {
    int nice = 0;
    int policy = 0;
    sched_param priority{};
    long io_priority = 0;
    cpu_set_t processors{};
    std::array<rlimit, RLIM_NLIMITS> limits{};
    std::string oom_adjustment;
};

class AttributeMirror {
public:
    /// Before the job's process is forked.
    AttributeMirror();

    void pass_changes_to(pid_t job);

private:
    Attributes last_;
};

}  // namespace cuguard
