// Whoever started the job knows our pid and our process group, and takes them for the job's. So what is sent to our pid
// is passed on to the job, what is sent to either group is passed on to the other, and we stop and end when the job
// does. place.hpp says when there are two groups, and signal_queue.hpp how we learn whom a signal was for.
#include "tools/run/supervise.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <optional>
#include <string>
#include <system_error>

#include "tools/run/attributes.hpp"
#include "tools/run/ending.hpp"
#include "tools/run/error_stream.hpp"
#include "tools/run/place.hpp"
#include "tools/run/processes.hpp"
#include "tools/run/signal_queue.hpp"
#include "tools/run/witness.hpp"
#include "tracer/base/system.hpp"
#include "tracer/base/text.hpp"

namespace cuguard {
namespace {

using std::chrono::steady_clock;

/// No signal tells of the job's leaving our group, nor of `fg` on a job that is running, so we look this often.
constexpr int idle_tick_ms = 100;
constexpr int busy_tick_ms = 5;
/// A job that leaves our group mostly does so as it starts, so for this long we look more often.
constexpr std::chrono::seconds starting_time{2};

int checked(int result, const char* what) {
    if (result < 0) throw std::system_error(errno, std::generic_category(), what);
    return result;
}

/// Blocks every signal, so that all can be read from a descriptor, and remembers what the job is to inherit.
class BlockedSignals {
public:
    BlockedSignals() {
        sigset_t all;
        sigfillset(&all);
        sigprocmask(SIG_SETMASK, &all, &inherited_mask_);
        inherited_child_action_ = signal(SIGCHLD, SIG_DFL);
        source_ = Descriptor(checked(signalfd(-1, &all, SFD_CLOEXEC | SFD_NONBLOCK), "signalfd"));
    }

    int source() const { return source_.get(); }

    void restore() const {
        signal(SIGCHLD, inherited_child_action_);
        sigprocmask(SIG_SETMASK, &inherited_mask_, nullptr);
    }

private:
    sigset_t inherited_mask_{};
    sighandler_t inherited_child_action_;
    Descriptor source_;
};

/// A pipe must close when the command closes it, so we keep no descriptor that we inherited but stderr.
void close_inherited_descriptors() {
    for (const int fd : open_descriptors()) {
        if (fd == STDERR_FILENO || fcntl(fd, F_GETFD) != 0) continue;
        const bool is_simulated_card = contains(read_link("/proc/self/fd/" + std::to_string(fd)), "memfd:cuguard-card");
        if (!is_simulated_card) close(fd);
    }
}

bool is_pending(int number) {
    sigset_t pending;
    return sigpending(&pending) == 0 && sigismember(&pending, number) == 1;
}

class Supervisor {
public:
    explicit Supervisor(const std::function<void()>& on_interrupt) : on_interrupt_(on_interrupt) {}

    void start_job(const std::function<void()>& execute);
    void wait_for_job();
    Outcome finish();

private:
    struct Stop {
        int signal;
        steady_clock::time_point time;
    };

    void wait_for_news() const;
    void look_around();
    void collect_news();
    void catch_up();
    void reap();

    void pass_on(const Signal& signal);
    bool grant_terminal(const Signal& signal);
    void signal_job(const Signal& signal) const;

    bool is_time_to_stop() const;
    void stop_with_job();

    const std::function<void()>& on_interrupt_;
    BlockedSignals signals_;
    Place place_;
    Witnesses witnesses_;
    SignalQueue queue_;
    ErrorStream error_stream_;
    AttributeMirror attributes_;
    const steady_clock::time_point started_ = steady_clock::now();
    steady_clock::time_point last_look_ = started_;
    Outcome outcome_;
    bool ended_ = false;
    std::optional<Stop> stop_;  ///< a stop of the job's that we have yet to join
};

void Supervisor::start_job(const std::function<void()>& execute) {
    const Descriptor gate(checked(eventfd(0, EFD_CLOEXEC), "eventfd"));
    const pid_t self = getpid();
    outcome_.pid = fork();
    if (outcome_.pid < 0) {
        // At the limit on processes the command can still have this one.
        place_.stay();
        signals_.restore();
        execute();
    }
    if (outcome_.pid == 0) {
        // Killing us kills the job, as it would had we been the job.
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() != self) _exit(1);
        place_.take();
        if (place_.job_leads()) witnesses_.start_from_job();
        // The command must not start before the witnesses have.
        eventfd_t open = 0;
        eventfd_read(gate.get(), &open);
        signals_.restore();
        execute();
    }
    outcome_.process_start = process_status(outcome_.pid).value_or(ProcessStatus{}).start;
    place_.set_job(outcome_.pid);
    close_inherited_descriptors();
    witnesses_.start(outcome_.pid, place_.job_leads(), queue_);
    eventfd_write(gate.get(), 1);
}

void Supervisor::wait_for_job() {
    while (!ended_) {
        wait_for_news();
        collect_news();
        queue_.look_at_senders();
        if (queue_.has_due() || is_time_to_stop()) catch_up();
        if (ended_) return;

        look_around();
        place_.keep_terminal();
        if (is_time_to_stop()) stop_with_job();
        while (queue_.has_due()) pass_on(queue_.take_oldest());
        if (queue_.empty() && place_.follow_job()) witnesses_.restart_apart();
    }
}

Outcome Supervisor::finish() {
    // The signal that ended the job, such as Ctrl-C, is still owed to the rest of its pipeline.
    place_.give_terminal_back();
    catch_up();
    while (!queue_.empty()) pass_on(queue_.take_oldest());
    collect_news();
    witnesses_.dismiss();
    place_.rejoin_first_group();
    error_stream_.reopen();
    return outcome_;
}

void Supervisor::wait_for_news() const {
    pollfd sources[] = {
        {signals_.source(), POLLIN, 0}, {witnesses_.inner_line(), POLLIN, 0}, {witnesses_.outer_line(), POLLIN, 0}};
    const bool busy =
        !queue_.empty() || stop_ || (!place_.job_leads() && steady_clock::now() - started_ < starting_time);
    poll(sources, std::size(sources), busy ? busy_tick_ms : idle_tick_ms);
}

/// Sees to the changes of which nothing tells us, once in an idle tick.
void Supervisor::look_around() {
    if (steady_clock::now() - last_look_ < std::chrono::milliseconds(idle_tick_ms)) return;
    error_stream_.follow(outcome_.pid);
    attributes_.pass_changes_to(outcome_.pid);
    place_.look_at_pipeline();
    last_look_ = steady_clock::now();
}

void Supervisor::collect_news() {
    witnesses_.read_reports(queue_);
    signalfd_siginfo info{};
    while (read(signals_.source(), &info, sizeof info) == sizeof info) {
        const auto sender = static_cast<pid_t>(info.ssi_pid);
        if (info.ssi_signo == SIGCHLD) reap();
        const bool is_news_of_child = info.ssi_signo == SIGCHLD && info.ssi_code > 0;
        if (!is_news_of_child && sender != getpid() && !witnesses_.is_witness(sender)) queue_.add(info, {.self = true});
    }
}

/// Makes sure that every copy of what has been sent so far is in the queue, and that we know how the job stands.
void Supervisor::catch_up() {
    witnesses_.catch_up(queue_);
    collect_news();
    reap();
}

/// Reaps what has ended, orphans too when we are PID 1.
void Supervisor::reap() {
    int status = 0;
    for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED)) > 0;) {
        const bool has_ended = WIFEXITED(status) || WIFSIGNALED(status);
        if (pid != outcome_.pid) {
            if (has_ended) witnesses_.forget(pid);
            continue;
        }
        stop_.reset();
        if (WIFSTOPPED(status)) stop_ = Stop{WSTOPSIG(status), steady_clock::now()};
        if (has_ended) outcome_.status = status;
        ended_ = has_ended;
    }
}

void Supervisor::pass_on(const Signal& signal) {
    if (grant_terminal(signal)) return;
    const Receivers got = signal.receivers;
    if (got.job_group && got.own_group) {
        // It has reached everyone, unless the job has only just left the group. Then it may have been sent to our pid
        // as well, as `timeout` does, and a request to end must not be lost.
        const bool job_has_left = !place_.job_leads() && getpgid(outcome_.pid) != getpgrp();
        if (job_has_left && signal.info.ssi_code != SI_KERNEL) signal_job(signal);
    } else if (got.job_group) {
        // A pager puts the terminal back in order before it stops, and by then we may have stopped too.
        if (signal.number() == SIGTSTP) place_.hand_terminal_to(getpgrp());
        kill(0, signal.number());
    } else if (got.own_group) {
        killpg(outcome_.pid, signal.number());
    } else if (signal.sender() == outcome_.pid) {
        // What the job sends to its parent is for ours.
        if (getppid() != 0) kill(getppid(), signal.number());
        return;
    } else {
        signal_job(signal);
    }
    if (signal.number() != SIGINT && signal.number() != SIGTERM) return;
    outcome_.interrupted = true;
    on_interrupt_();
}

/// A group that uses the terminal while the other of the two has it is stopped, which alone it would not have been.
/// Gives it the terminal, lets it try again, and returns true.
bool Supervisor::grant_terminal(const Signal& signal) {
    const bool wants_terminal = signal.number() == SIGTTIN || signal.number() == SIGTTOU;
    if (!wants_terminal || signal.info.ssi_code != SI_KERNEL) return false;
    if (signal.receivers.job_group && place_.hand_terminal_to(outcome_.pid)) {
        killpg(outcome_.pid, SIGCONT);
        if (signal.receivers.own_group) kill(0, SIGCONT);
        return true;
    }
    if (signal.receivers.own_group && place_.hand_terminal_to(getpgrp())) {
        kill(0, SIGCONT);
        return true;
    }
    return false;
}

void Supervisor::signal_job(const Signal& signal) const {
    if (ended_) return;
    if (signal.info.ssi_code == SI_QUEUE) {
        sigqueue(outcome_.pid, signal.number(), {.sival_ptr = reinterpret_cast<void*>(signal.info.ssi_ptr)});
    } else {
        kill(outcome_.pid, signal.number());
    }
}

/// The signal that stopped the job comes first: the rest of the pipeline is owed it, or the job is owed the terminal.
bool Supervisor::is_time_to_stop() const {
    return stop_ && queue_.empty() && steady_clock::now() - stop_->time >= SignalQueue::grace;
}

/// The shell learns that the job has stopped only if we do.
void Supervisor::stop_with_job() {
    const int number = stop_->signal;
    stop_.reset();
    // Whoever sent SIGSTOP to the job alone will not wake us, so the witness must be able to.
    if (number == SIGSTOP && !(witnesses_.can_wake_us() && is_stopped(outcome_.pid))) return;

    witnesses_.set_stopped_with_job(true);
    deliver_to_self(number);
    witnesses_.set_stopped_with_job(false);
    place_.lend_terminal_again();

    // The kernel spares a group that has no shell to wake it, and would have spared the job in our place.
    const bool spared = number != SIGSTOP && !is_pending(SIGCONT);
    if (spared && place_.job_leads()) killpg(outcome_.pid, SIGCONT);
}

}  // namespace

Outcome supervise(const std::function<void()>& execute, const std::function<void()>& on_interrupt) {
    Supervisor supervisor(on_interrupt);
    supervisor.start_job(execute);
    supervisor.wait_for_job();
    return supervisor.finish();
}

}  // namespace cuguard
