#include "tools/run/processes.hpp"

#include <sys/select.h>
#include <unistd.h>

#include <algorithm>
#include <string>
#include <vector>

#include "tracer/base/system.hpp"
#include "tracer/base/text.hpp"

namespace cuguard {
namespace {

/// A pid namespace that has not mounted a /proc of its own sees other processes under its pids.
bool proc_is_ours() {
    static const bool ours = read_link("/proc/self") == std::to_string(getpid());
    return ours;
}

/// As in ps, or '?' if there is no telling.
char state_of(pid_t pid) {
    if (!proc_is_ours()) return '?';
    return process_status(pid).value_or(ProcessStatus{}).state;
}

std::vector<pid_t> all_processes() {
    std::vector<pid_t> pids;
    if (!proc_is_ours()) return pids;
    for (const std::string& name : list_directory("/proc")) {
        if (const auto pid = parse_integer<pid_t>(name)) pids.push_back(*pid);
    }
    return pids;
}

}  // namespace

bool is_stopped(pid_t pid) { return state_of(pid) == 'T'; }

bool is_in_group(pid_t pid, pid_t group) { return getpgid(pid) == group && state_of(pid) != 'Z'; }

pid_t find_in_group(pid_t group, pid_t except) {
    for (const pid_t pid : all_processes()) {
        if (pid != except && is_in_group(pid, group)) return pid;
    }
    return 0;
}

bool is_alone_in_session() {
    const pid_t session = getsid(0);
    return std::ranges::count_if(all_processes(), [&](pid_t pid) { return getsid(pid) == session; }) == 1;
}

std::vector<int> open_descriptors() {
    std::vector<int> descriptors;
    for (const std::string& name : list_directory("/proc/self/fd")) {
        if (const auto fd = parse_integer<int>(name)) descriptors.push_back(*fd);
    }
    if (descriptors.empty()) {
        // Without /proc, these are the likely ones.
        for (int fd = 0; fd < FD_SETSIZE; ++fd) descriptors.push_back(fd);
    }
    return descriptors;
}

}  // namespace cuguard
