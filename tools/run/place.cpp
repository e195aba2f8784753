#include "tools/run/place.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "tools/run/processes.hpp"

namespace cuguard {
namespace {

/// The controlling terminal, if there is one. A sandbox may lack /dev/tty.
Descriptor open_terminal() {
    Descriptor terminal(open("/dev/tty", O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC));
    if (terminal) return terminal;
    for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
        if (tcgetsid(fd) == getsid(0)) return Descriptor(fcntl(fd, F_DUPFD_CLOEXEC, 0));
    }
    return terminal;
}

/// For a session's leader. The kernel treats this as a hangup, which the job must not hear of.
bool give_up(const Descriptor& terminal) {
    if (ioctl(terminal.get(), TIOCNOTTY) != 0) return false;
    sigset_t hangup;
    sigemptyset(&hangup);
    sigaddset(&hangup, SIGHUP);
    sigaddset(&hangup, SIGCONT);
    const timespec at_once{};
    while (sigtimedwait(&hangup, nullptr, &at_once) > 0) {
    }
    return true;
}

}  // namespace

Place::Place() : first_group_(getpgrp()), terminal_(open_terminal()), role_(choose_role()) {}

Place::Role Place::choose_role() const {
    if (first_group_ != getpid()) return Role::member;
    if (getsid(0) != getpid()) return Role::group_leader;
    if (!terminal_) return Role::session_leader;
    // A terminal belongs to one session, so the job's can have it only if nobody else would lose it.
    if (is_alone_in_session() && give_up(terminal_)) return Role::session_leader;
    return Role::group_leader;
}

void Place::take() const {
    if (role_ == Role::session_leader) {
        setsid();
        if (terminal_) ioctl(terminal_.get(), TIOCSCTTY, 0);
    } else if (role_ == Role::group_leader) {
        setpgid(0, 0);
        if (tcgetpgrp(terminal_.get()) == first_group_) tcsetpgrp(terminal_.get(), getpid());
    }
}

void Place::stay() const {
    if (role_ == Role::session_leader && terminal_) ioctl(terminal_.get(), TIOCSCTTY, 0);
}

void Place::set_job(pid_t job) {
    job_ = job;
    terminal_user_ = job;
    // The terminal has gone with the job's session, and is no longer ours to hand around.
    if (role_ == Role::session_leader) terminal_ = Descriptor();
}

bool Place::follow_job() {
    if (job_leads() || getpgid(job_) != job_) return false;
    // Whatever the job does about the terminal in a group of its own making, it would have done alone.
    terminal_ = Descriptor();
    if (getsid(job_) == job_) {
        role_ = Role::session_leader;
        setsid();
    } else {
        role_ = Role::group_leader;
        setpgid(0, 0);
    }
    return true;
}

bool Place::has_terminal() const {
    if (!job_leads() || !terminal_) return false;
    const pid_t foreground = tcgetpgrp(terminal_.get());
    return foreground == first_group_ || foreground == job_;
}

void Place::keep_terminal() const {
    if (has_terminal() && tcgetpgrp(terminal_.get()) != terminal_user_) tcsetpgrp(terminal_.get(), terminal_user_);
}

void Place::look_at_pipeline() {
    // It is done once, so that a job that asks for the terminal afterwards keeps it.
    constexpr int enough_looks = 2;
    if (!has_terminal() || looks_unable_to_ask_ == enough_looks) return;
    const auto cannot_ask = [](pid_t pid) { return shuts_out(pid, SIGTTIN); };
    if (std::ranges::none_of(rest_of_pipeline(), cannot_ask) || cannot_ask(job_)) {
        looks_unable_to_ask_ = 0;
    } else if (++looks_unable_to_ask_ == enough_looks) {
        hand_terminal_to(first_group_);
    }
}

bool Place::hand_terminal_to(pid_t group) {
    if (!has_terminal()) return false;
    terminal_user_ = group;
    keep_terminal();
    return true;
}

void Place::rejoin_first_group() const {
    if (getpgrp() != first_group_ && first_group_ > 0) setpgid(0, first_group_);
}

}  // namespace cuguard
