// What `run` asks /proc about itself and the processes around it.
#pragma once

#include <sys/types.h>

#include <vector>

namespace cuguard {

/// A pid namespace that has not mounted a /proc of its own sees other processes under its pids.
bool proc_is_ours();

/// Whether the process is asleep, and not for a child that is at work. False if that cannot be learnt.
bool is_at_rest(pid_t pid);

/// Whether the process blocks or ignores the signal.
bool shuts_out(pid_t pid, int number);

/// The other processes that our parent has put in our group.
std::vector<pid_t> rest_of_pipeline();

/// Whether a signal has stopped the process. False if that cannot be learnt.
bool is_stopped(pid_t pid);

/// Whether the process is in the group, and is more than a zombie.
bool is_in_group(pid_t pid, pid_t group);

/// Some process in the group other than `except`, or 0.
pid_t find_in_group(pid_t group, pid_t except);

/// Whether this process is the only one in its session.
bool is_alone_in_session();

/// This process's descriptors, and perhaps some that are not open.
std::vector<int> open_descriptors();

}  // namespace cuguard
