#include "tools/run/witness.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <new>
#include <system_error>

#include "tools/run/processes.hpp"
#include "tools/run/witness_process.hpp"

namespace cuguard {
namespace {

/// A witness that has not answered after this many waits is not waited for any longer.
constexpr int most_waits = 100;
constexpr int wait_ms = 20;

Noticeboard& make_noticeboard() {
    void* memory = mmap(nullptr, sizeof(Noticeboard), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
    return *new (memory) Noticeboard{.run = getpid()};
}

/// Takes the witness off the board first, so that the other does not take this for the killing of a group.
void end(std::atomic<pid_t>& witness) {
    const pid_t pid = witness.exchange(0);
    if (pid != 0 && kill(pid, SIGKILL) == 0) waitpid(pid, nullptr, 0);
}

}  // namespace

Witnesses::Witnesses() : board_(make_noticeboard()) { open_lines(); }

Witnesses::~Witnesses() { munmap(&board_, sizeof board_); }

void Witnesses::open_lines() {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) == 0) {
        lifeline_read_ = Descriptor(ends[0]);
        lifeline_write_ = Descriptor(ends[1]);
    }
    inner_ = {.stands_for = {.job_group = true}};
    outer_ = {.stands_for = {.own_group = true}};
    for (Line* line : {&inner_, &outer_}) {
        if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) continue;
        line->near_end = Descriptor(ends[0]);
        line->far_end = Descriptor(ends[1]);
    }
}

void Witnesses::close_far_ends() {
    for (Descriptor* end : {&inner_.far_end, &outer_.far_end, &lifeline_read_, &lifeline_write_}) *end = Descriptor();
}

void Witnesses::start_from_job() {
    board_.job = getpid();
    const auto live = [](void* argument) -> int {
        const auto& self = *static_cast<Witnesses*>(argument);
        self.board_.inner_witness = getpid();
        live_as_inner_witness(self.board_, self.inner_.far_end.get(), self.lifeline_read_.get());
    };
    // With CLONE_PARENT the witness is run's child, so the job finds no child that it did not start.
    alignas(16) static char stack[256 * 1024];
    if (inner_.far_end) clone(live, std::end(stack), CLONE_PARENT | SIGCHLD, this);
    close_far_ends();
}

void Witnesses::start_outer() {
    if (!outer_.far_end) return;
    const pid_t pid = fork();
    if (pid == 0) live_as_outer_witness(board_, outer_.far_end.get(), lifeline_write_.get());
    board_.outer_witness = std::max(pid, 0);
}

void Witnesses::start_inner() {
    if (!inner_.far_end) return;
    const pid_t pid = fork();
    if (pid == 0) live_as_inner_witness(board_, inner_.far_end.get(), lifeline_read_.get());
    board_.inner_witness = std::max(pid, 0);
}

void Witnesses::start(pid_t job, bool job_leads, SignalQueue& queue) {
    board_.job = job;
    if (job_leads) {
        start_outer();
    } else {
        start_inner();
        inner_.stands_for.own_group = true;
        outer_ = {};
    }
    close_far_ends();
    // An answer shows that the job has taken its place.
    if (job_leads) catch_up(inner_, board_.inner_witness, queue);
}

void Witnesses::restart_apart() {
    end(board_.inner_witness);
    open_lines();
    start_inner();
    // If the job has made a session, its group cannot be joined. The witness still must not be killed with ours.
    const pid_t inner = board_.inner_witness;
    if (inner != 0 && setpgid(inner, board_.job) != 0) setpgid(inner, inner);
    start_outer();
    close_far_ends();
}

void Witnesses::read_reports(Line& line, SignalQueue& queue) const {
    while (line.near_end) {
        signalfd_siginfo info{};
        const ssize_t length = recv(line.near_end.get(), &info, sizeof info, MSG_DONTWAIT);
        if (length < 0 && errno == EAGAIN) return;
        if (length <= 0) {
            line.near_end = Descriptor();
        } else if (info.ssi_signo == 0) {
            --line.unanswered;
        } else if (static_cast<pid_t>(info.ssi_pid) != board_.run) {
            queue.add(info, line.stands_for);
        }
    }
}

void Witnesses::read_reports(SignalQueue& queue) {
    read_reports(inner_, queue);
    read_reports(outer_, queue);
}

void Witnesses::catch_up(Line& line, const std::atomic<pid_t>& witness, SignalQueue& queue) const {
    const char request = 0;
    if (send(line.near_end.get(), &request, sizeof request, MSG_DONTWAIT | MSG_NOSIGNAL) > 0) ++line.unanswered;
    for (int waits = 0; line.near_end && line.unanswered > 0 && waits < most_waits; ++waits) {
        pollfd source{line.near_end.get(), POLLIN, 0};
        const bool silent = poll(&source, 1, wait_ms) == 0;
        if (silent && witness != 0 && is_stopped(witness)) kill(witness, SIGCONT);
        read_reports(line, queue);
    }
}

void Witnesses::catch_up(SignalQueue& queue) {
    catch_up(inner_, board_.inner_witness, queue);
    catch_up(outer_, board_.outer_witness, queue);
}

void Witnesses::forget(pid_t child) {
    if (child == board_.inner_witness) board_.inner_witness = 0;
    if (child == board_.outer_witness) board_.outer_witness = 0;
}

void Witnesses::dismiss() {
    const bool has_survivors = board_.outer_witness != 0 && find_in_group(board_.job, board_.inner_witness) != 0;
    if (!has_survivors) {
        end(board_.inner_witness);
        end(board_.outer_witness);
    }
    inner_ = {};
    outer_ = {};
}

}  // namespace cuguard
