#include "tools/run/inheritance.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <string>

#include "tools/run/processes.hpp"
#include "tracer/base/system.hpp"
#include "tracer/base/text.hpp"

namespace cuguard {
namespace {

/// For signals, the terminal, the witnesses and the reading of /proc.
constexpr size_t descriptors_needed = 12;

/// Locks of the other kinds belong to the open file, which a child shares.
bool holds_posix_lock() {
    return std::ranges::any_of(open_descriptors(), [](int fd) {
        return contains(read_file("/proc/self/fdinfo/" + std::to_string(fd)), ": POSIX ");
    });
}

bool has_timer() {
    return std::ranges::any_of(std::initializer_list<int>{ITIMER_REAL, ITIMER_VIRTUAL, ITIMER_PROF}, [](int which) {
        itimerval timer{};
        return getitimer(static_cast<__itimer_which>(which), &timer) == 0 && timerisset(&timer.it_value);
    });
}

bool has_pending_signal() {
    sigset_t pending;
    sigemptyset(&pending);
    sigpending(&pending);
    for (int number = 1; number < NSIG; ++number) {
        if (sigismember(&pending, number) == 1) return true;
    }
    return false;
}

bool adopts_orphans() {
    constexpr int get_child_subreaper = 37;  // newer than our oldest headers
    int adopts = 0;
    return prctl(get_child_subreaper, &adopts, 0, 0, 0) == 0 && adopts != 0;
}

bool names_our_pid(std::string_view variable) {
    const char* value = environment_value(variable);
    return value != nullptr && value == std::to_string(getpid());
}

/// A service manager hands sockets to one pid, and by default heeds notifications from no other.
bool is_known_by_pid() {
    const bool may_notify = environment_value("NOTIFY_SOCKET") != nullptr && names_our_pid("SYSTEMD_EXEC_PID");
    return may_notify || names_our_pid("LISTEN_PID") || names_our_pid("WATCHDOG_PID");
}

bool lacks_descriptors() {
    std::vector<Descriptor> taken;
    while (taken.size() < descriptors_needed) {
        if (!taken.emplace_back(open("/", O_PATH | O_CLOEXEC))) return errno == EMFILE;
    }
    return false;
}

}  // namespace

std::optional<std::string_view> reason_to_become_command() {
    if (lacks_descriptors()) return "it has too few descriptors";
    if (holds_posix_lock()) return "it has inherited a lock";
    if (has_timer()) return "it has inherited an alarm";
    if (has_pending_signal()) return "it has inherited a pending signal";
    if (adopts_orphans()) return "it is to adopt orphans";
    if (is_known_by_pid()) return "a service manager knows it by its pid";
    return std::nullopt;
}

}  // namespace cuguard
