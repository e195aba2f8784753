#include "tools/run/processes.hpp"

#include <fmt/format.h>
#include <sys/select.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

#include "tracer/base/system.hpp"
#include "tracer/base/text.hpp"

namespace cuguard {
namespace {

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

/// Those that its main thread has started. Empty on a kernel that does not list them.
std::vector<pid_t> children_of(pid_t pid) {
    std::vector<pid_t> children;
    if (!proc_is_ours()) return children;
    const std::string list = read_file(fmt::format("/proc/{0}/task/{0}/children", pid));
    for (const std::string_view word : split(list, " ")) {
        if (const auto child = parse_integer<pid_t>(word)) children.push_back(*child);
    }
    return children;
}

bool sleeps_in_every_thread(pid_t pid) {
    const std::vector<std::string> threads = list_directory(fmt::format("/proc/{}/task", pid));
    const auto sleeps = [](const std::string& thread) {
        return state_of(parse_integer<pid_t>(thread).value_or(0)) == 'S';
    };
    return !threads.empty() && std::ranges::all_of(threads, sleeps);
}

/// `field` is a line of /proc/PID/status that holds a set of signals.
bool lists_signal(const std::string& status, std::string_view field, int number) {
    const size_t at = status.find(field);
    return at != status.npos && (std::strtoull(&status[at + field.size()], nullptr, 16) >> (number - 1) & 1) != 0;
}

}  // namespace

bool proc_is_ours() {
    static const bool ours = read_link("/proc/self") == std::to_string(getpid());
    return ours;
}

bool is_at_rest(pid_t pid) {
    const auto is_busy = [](pid_t child) {
        return child != getpid() && contains("RDZ", std::string(1, state_of(child)));
    };
    return sleeps_in_every_thread(pid) && std::ranges::none_of(children_of(pid), is_busy) && state_of(pid) == 'S';
}

bool shuts_out(pid_t pid, int number) {
    const std::string status = read_file(fmt::format("/proc/{}/status", pid));
    return lists_signal(status, "\nSigBlk:", number) || lists_signal(status, "\nSigIgn:", number);
}

std::vector<pid_t> rest_of_pipeline() {
    std::vector<pid_t> siblings = children_of(getppid());
    std::erase_if(siblings, [](pid_t pid) { return pid == getpid() || !is_in_group(pid, getpgrp()); });
    return siblings;
}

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
