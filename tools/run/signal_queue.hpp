// Works out whom a signal was sent to, from who received it.
//
// Nothing in a signal says whether it was sent to one process, to its group, or to every process of a job in turn, as
// schedulers do. So each signal waits here for a moment, and the copies that the witnesses got are joined to it. A
// sender that has gone to sleep has finished its round, and may be counting the time until its SIGKILL, so then the
// wait is cut short.
#pragma once

#include <sys/signalfd.h>

#include <chrono>
#include <deque>

namespace cuguard {

struct Receivers {
    bool self = false;
    bool own_group = false;
    bool job_group = false;
};

struct Signal {
    signalfd_siginfo info;
    Receivers receivers;
    std::chrono::steady_clock::time_point time;
    bool sender_has_finished = false;

    int number() const { return static_cast<int>(info.ssi_signo); }
    pid_t sender() const { return static_cast<pid_t>(info.ssi_pid); }
};

class SignalQueue {
public:
    /// How long a signal waits for its other copies.
    static constexpr std::chrono::milliseconds grace{50};

    void add(const signalfd_siginfo& info, Receivers receivers);
    bool empty() const { return waiting_.empty(); }
    /// Looks whether the senders of the waiting signals have finished.
    void look_at_senders();
    /// Whether the oldest signal has waited long enough.
    bool has_due() const;
    Signal take_oldest();

private:
    bool is_late_copy(const Signal& copy);

    std::deque<Signal> waiting_;
    std::deque<Signal> awaited_;  ///< taken before our own copy came
};

}  // namespace cuguard
