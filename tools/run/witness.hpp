// Witnesses: idle processes that sit in a process group, and tell `run` which signals the group gets.
//
// There is one in the job's group and, if that is not run's own group too, one there. They also do what `run` cannot,
// because SIGSTOP and SIGKILL give it no chance to act, or because it has ended:
//
// - The one in the job's group looks at `run` ten times a second. It stops the job when `run` has been stopped, and
//   wakes a `run` that stopped with the job when the job goes on.
// - The job's parent takes run's group for the job's, and may signal it after the job has ended in order to clear up.
//   So while the job's group has survivors, the witness in run's group stays, and passes signals on to them. If it is
//   killed, the other witness kills them.
#pragma once

#include <sys/types.h>

#include <atomic>

#include "tools/run/signal_queue.hpp"
#include "tracer/base/system.hpp"

namespace cuguard {

/// Lies in memory that `run` and its witnesses share.
struct Noticeboard {
    std::atomic<pid_t> run;
    std::atomic<pid_t> job;
    std::atomic<pid_t> inner_witness;  ///< in the job's group; 0 if there is none
    std::atomic<pid_t> outer_witness;  ///< in run's group, if that is another; 0 if there is none
    std::atomic<bool> stopped_with_job;
};

/// Run's side of its witnesses. Signals must be blocked. A witness that cannot be started is done without, and a signal
/// to its group then counts as one to `run` alone.
class Witnesses {
public:
    /// Before the job's process is forked.
    Witnesses();
    Witnesses(const Witnesses&) = delete;
    ~Witnesses();

    /// For the job's process to call once it leads its group. Only from there can a process get into its session.
    void start_from_job();
    /// Starts those that start_from_job() has not, and returns once they listen.
    void start(pid_t job, bool job_leads, SignalQueue& queue);
    /// Replaces the one witness with two, after the job and `run` have each left the group that they shared.
    void restart_apart();

    /// What to poll for reports, or -1.
    int inner_line() const { return inner_.near_end.get(); }
    int outer_line() const { return outer_.near_end.get(); }
    void read_reports(SignalQueue& queue);
    /// Reads reports until the witnesses have nothing left to tell, however slow they are in getting to run.
    void catch_up(SignalQueue& queue);

    bool is_witness(pid_t pid) const { return pid > 0 && (pid == board_.inner_witness || pid == board_.outer_witness); }
    bool can_wake_us() const { return board_.inner_witness != 0; }
    void set_stopped_with_job(bool stopped) { board_.stopped_with_job = stopped; }
    /// Takes note that a child has been reaped.
    void forget(pid_t child);

    /// Once the job has ended: ends the witnesses, or leaves them with its survivors.
    void dismiss();

private:
    /// A connection that carries signalfd records from the witness, and requests to catch up to it.
    struct Line {
        Descriptor near_end{-1};
        Descriptor far_end{-1};
        Receivers stands_for;
        int unanswered = 0;
    };

    void open_lines();
    void start_inner();
    void start_outer();
    void close_far_ends();
    void read_reports(Line& line, SignalQueue& queue) const;
    void catch_up(Line& line, const std::atomic<pid_t>& witness, SignalQueue& queue) const;

    Noticeboard& board_;
    Line inner_;
    Line outer_;
    /// A pipe that is closed by the outer witness's end, however that comes.
    Descriptor lifeline_read_;
    Descriptor lifeline_write_;
};

}  // namespace cuguard
