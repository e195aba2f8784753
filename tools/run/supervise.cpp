// The command stays in our process group, so that terminals and pipelines treat it as they would without us. A signal
// sent to the group, or to every process of the job, therefore reaches it directly, and one sent to us alone does not.
// Nothing in a signal says which it was. So a witness, an idle process in the same group, reports what it receives,
// and we pass on only what the witness did not get too.
#include "tools/run/supervise.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstring>
#include <deque>
#include <system_error>

#include "tracer/base/system.hpp"
#include "tracer/base/text.hpp"

namespace cuguard {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

/// How long after our signal the witness's may come, and how long before it.
constexpr auto grace = 50ms;
constexpr auto memory = 500ms;

int checked(int result, const char* what) {
    if (result < 0) throw std::system_error(errno, std::generic_category(), what);
    return result;
}

/// A process that is killed takes its job with it, as it would had it been the job.
void die_with(pid_t parent) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(1);
}

/// A pipe must close when the command closes it, so we keep no descriptor that we inherited but stderr.
void close_inherited_descriptors() {
    for (const std::string& name : list_directory("/proc/self/fd")) {
        const int fd = parse_integer<int>(name).value_or(STDERR_FILENO);
        const bool is_simulated_card = contains(read_link("/proc/self/fd/" + name), "memfd:cuguard-card");
        if (fd != STDERR_FILENO && fcntl(fd, F_GETFD) == 0 && !is_simulated_card) close(fd);
    }
}

[[noreturn]] void bear_witness(int signals, int reports) {
    // `pkill cuguard` must not look like a signal to the whole job.
    prctl(PR_SET_NAME, "signal-witness");
    std::memset(program_invocation_name, 0, read_file("/proc/self/cmdline", SIZE_MAX).size());
    close(STDERR_FILENO);
    signalfd_siginfo info{};
    while (read(signals, &info, sizeof info) == sizeof info && write(reports, &info, sizeof info) == sizeof info) {
    }
    _exit(0);
}

bool is_interrupt(const signalfd_siginfo& info) { return info.ssi_signo == SIGINT || info.ssi_signo == SIGTERM; }

class Relay {
public:
    Relay(pid_t child, const std::function<void()>& on_interrupt) : child_(child), on_interrupt_(on_interrupt) {}

    void received(const signalfd_siginfo& info) { ours_.push_back({info, steady_clock::now()}); }
    void witnessed(const signalfd_siginfo& info) { witnessed_.push_back({info, steady_clock::now()}); }
    bool waiting() const { return !ours_.empty(); }

    void pass_on_what_is_due() {
        const auto now = steady_clock::now();
        while (!ours_.empty()) {
            std::erase_if(witnessed_, [&](const Seen& seen) { return ours_.front().time - seen.time > memory; });
            const signalfd_siginfo& info = ours_.front().info;
            const auto twin = std::ranges::find_if(
                witnessed_, [&](const Seen& seen) { return seen.info.ssi_signo == info.ssi_signo; });
            // A command that has left the group gets nothing that is sent to it.
            const bool in_group = getpgid(child_) == getpgrp();
            if (in_group && twin == witnessed_.end() && now - ours_.front().time < grace) return;
            if (!in_group || twin == witnessed_.end()) pass_on(info);
            if (is_interrupt(info)) on_interrupt_();
            if (twin != witnessed_.end()) witnessed_.erase(twin);
            ours_.pop_front();
        }
    }

private:
    struct Seen {
        signalfd_siginfo info;
        steady_clock::time_point time;
    };

    void pass_on(const signalfd_siginfo& info) const {
        const auto number = static_cast<int>(info.ssi_signo);
        if (info.ssi_code == SI_QUEUE) {
            sigqueue(child_, number, {.sival_ptr = reinterpret_cast<void*>(info.ssi_ptr)});
        } else {
            kill(child_, number);
        }
    }

    pid_t child_;
    const std::function<void()>& on_interrupt_;
    std::deque<Seen> ours_;
    std::deque<Seen> witnessed_;
};

/// Reaps what has ended, orphans too when we are PID 1. True once the command has. `stopped_by` follows its stops.
bool reap(Outcome& outcome, int& stopped_by) {
    int status = 0;
    for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED)) > 0;) {
        if (pid != outcome.pid) continue;
        outcome.status = status;
        stopped_by = WIFSTOPPED(status) ? WSTOPSIG(status) : 0;
        if (WIFEXITED(status) || WIFSIGNALED(status)) return true;
    }
    return false;
}

}  // namespace

void deliver_to_self(int number) {
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    kill(getpid(), number);
    sigprocmask(SIG_UNBLOCK, &only, nullptr);
    sigprocmask(SIG_BLOCK, &only, nullptr);
}

Outcome supervise(const std::function<void()>& execute, const std::function<void()>& on_interrupt) {
    sigset_t all;
    sigset_t inherited_mask;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &inherited_mask);
    const auto inherited_child_action = signal(SIGCHLD, SIG_DFL);
    const Descriptor signals(checked(signalfd(-1, &all, SFD_CLOEXEC), "signalfd"));
    int ends[2];
    checked(pipe2(ends, O_CLOEXEC), "pipe");
    const Descriptor reports(ends[0]);
    const Descriptor to_parent(ends[1]);

    const Descriptor gate(checked(eventfd(0, EFD_CLOEXEC), "eventfd"));

    const pid_t self = getpid();
    Outcome outcome{.pid = checked(fork(), "fork")};
    if (outcome.pid == 0) {
        die_with(self);
        // The command must not start before the witness has.
        eventfd_t open = 0;
        eventfd_read(gate.get(), &open);
        signal(SIGCHLD, inherited_child_action);
        sigprocmask(SIG_SETMASK, &inherited_mask, nullptr);
        execute();
    }
    outcome.process_start = process_status(outcome.pid).value_or(ProcessStatus{}).start;
    close_inherited_descriptors();
    const pid_t witness = fork();
    if (witness == 0) {
        die_with(self);
        bear_witness(signals.get(), to_parent.get());
    }

    eventfd_write(gate.get(), 1);

    Relay relay(outcome.pid, on_interrupt);
    bool stop_requested = false;
    int stopped_by = 0;
    for (bool ended = false; !ended;) {
        pollfd sources[] = {{reports.get(), POLLIN, 0}, {signals.get(), POLLIN, 0}};
        const bool idle = poll(sources, 2, relay.waiting() ? 5 : -1) == 0;
        signalfd_siginfo info{};
        if (sources[0].revents != 0 && read(reports.get(), &info, sizeof info) == sizeof info) relay.witnessed(info);
        if (sources[1].revents != 0 && read(signals.get(), &info, sizeof info) == sizeof info) {
            const auto number = static_cast<int>(info.ssi_signo);
            const auto sender = static_cast<pid_t>(info.ssi_pid);
            if (number == SIGTSTP || number == SIGCONT) stop_requested = number == SIGTSTP;
            if (number == SIGCHLD) ended = reap(outcome, stopped_by);
            // What the command sends to its parent is not for itself.
            if (number != SIGCHLD && sender != outcome.pid && sender != self) relay.received(info);
            outcome.interrupted |= is_interrupt(info);
        }
        // The shell waits for us to stop too. But whoever sent SIGSTOP to the command alone will not wake us.
        if (stopped_by != 0 && (std::exchange(stop_requested, false) || stopped_by != SIGSTOP)) {
            deliver_to_self(stopped_by == SIGSTOP ? SIGTSTP : stopped_by);
            stopped_by = 0;
        }
        // Only when all reports have been read: we may have been stopped for longer than the grace.
        if (idle) relay.pass_on_what_is_due();
    }
    if (witness > 0 && waitpid(witness, nullptr, WNOHANG) == 0 && kill(witness, SIGKILL) == 0)
        waitpid(witness, nullptr, 0);
    return outcome;
}

}  // namespace cuguard
