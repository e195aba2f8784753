#include "tools/run/witness_process.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <functional>
#include <tuple>

#include "tools/run/processes.hpp"

namespace cuguard {
namespace {

constexpr int tick_ms = 100;

/// Lets go of all that was the job's, and returns a descriptor from which to read signals.
int settle_in(int line, int lifeline) {
    // `pkill cuguard` must not look like a signal to the whole job.
    prctl(PR_SET_NAME, "signal-witness");
    std::memset(program_invocation_name, 0, read_file("/proc/self/cmdline", SIZE_MAX).size());
    // A witness that has been stopped must still notice that `run` has gone.
    prctl(PR_SET_PDEATHSIG, SIGCONT);
    std::ignore = chdir("/");
    for (const int fd : open_descriptors()) {
        if (fd != line && fd != lifeline) close(fd);
    }
    sigset_t all;
    sigfillset(&all);
    return signalfd(-1, &all, SFD_NONBLOCK);
}

/// Reports signals until `run` hangs up. A request is answered with an empty record, after all that came before it.
void report_signals(int signals, int line, int timeout_ms, const std::function<void()>& each_round) {
    while (true) {
        pollfd sources[] = {{signals, POLLIN, 0}, {line, POLLIN, 0}};
        poll(sources, std::size(sources), timeout_ms);
        const bool asked = sources[1].revents != 0;
        char request = 0;
        if (asked && recv(line, &request, sizeof request, 0) <= 0) return;
        signalfd_siginfo info{};
        while (read(signals, &info, sizeof info) == sizeof info) send(line, &info, sizeof info, MSG_NOSIGNAL);
        const signalfd_siginfo answer{};
        if (asked) send(line, &answer, sizeof answer, MSG_NOSIGNAL);
        each_round();
    }
}

/// Keeps `run` and the job both stopped or both going.
class StopWatcher {
public:
    explicit StopWatcher(const Noticeboard& board) : board_(board) {}

    void look() {
        if (!is_stopped(board_.run)) {
            passed_on_ = false;
        } else if (board_.stopped_with_job) {
            if (!is_stopped(board_.job)) kill(board_.run, SIGCONT);
        } else if (!passed_on_) {
            passed_on_ = true;
            const bool whole_group = board_.outer_witness != 0 && is_stopped(board_.outer_witness);
            const pid_t job = board_.job;
            kill(whole_group ? -job : job, SIGSTOP);
        }
    }

private:
    const Noticeboard& board_;
    bool passed_on_ = false;
};

void serve_survivors(const Noticeboard& board, int signals) {
    const pid_t group = board.job;
    pid_t survivor = find_in_group(group, board.inner_witness);
    while (survivor != 0) {
        pollfd source{signals, POLLIN, 0};
        poll(&source, 1, tick_ms);
        signalfd_siginfo info{};
        while (read(signals, &info, sizeof info) == sizeof info) {
            if (static_cast<pid_t>(info.ssi_pid) != board.run) killpg(group, static_cast<int>(info.ssi_signo));
        }
        if (!is_in_group(survivor, group)) survivor = find_in_group(group, board.inner_witness);
    }
}

}  // namespace

void live_as_inner_witness(Noticeboard& board, int line, int lifeline) {
    StopWatcher watcher(board);
    report_signals(settle_in(line, lifeline), line, tick_ms, [&] { watcher.look(); });

    // The outer witness takes its name off the board before it ends of its own accord.
    char nothing = 0;
    const bool outer_ended = board.outer_witness != 0 && read(lifeline, &nothing, sizeof nothing) == 0;
    if (outer_ended && board.outer_witness != 0) killpg(board.job, SIGKILL);
    _exit(0);
}

void live_as_outer_witness(Noticeboard& board, int line, int lifeline) {
    const int signals = settle_in(line, lifeline);
    report_signals(signals, line, -1, [] {});
    serve_survivors(board, signals);
    board.outer_witness = 0;
    _exit(0);
}

}  // namespace cuguard
