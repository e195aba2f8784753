// The job's place among groups, sessions and terminals.
//
// Alone, the job would have had this process's place. Where that is merely a member of someone's group, the job becomes
// a member beside us. Where it is the leader of a group or a session, the job is made the leader of a new one, since a
// group's id is its leader's pid: `kill -- -$$` counts on that, and so does a program that calls setpgid(0, 0) and
// expects to keep the terminal. We stay behind in the group that the shell knows, with the rest of the pipeline.
//
// The two groups stand for what would have been one, but a terminal has only one foreground group. So when the shell
// gives it to ours we lend it to the job's, and from then on it goes to whichever of the two last tried to use it.
// We learn of such a try from SIGTTIN. A process that blocks or ignores that gets an error instead, so if there is one
// in the rest of the pipeline, its group gets the terminal without asking.
#pragma once

#include <sys/types.h>

#include "tracer/base/system.hpp"

namespace cuguard {

/// Signals must be blocked while this is used: changing a terminal's foreground from the background raises one.
class Place {
public:
    /// Looks at this process's place. A session's leader gives up its terminal here, for the job to take.
    Place();

    /// Whether the job leads a group that this process is not in.
    bool job_leads() const { return role_ != Role::member; }

    /// For the job's process to call before it becomes the command.
    void take() const;
    /// If there is to be no such process after all, and this one becomes the command.
    void stay() const;
    void set_job(pid_t job);

    /// If the job has just left the group that we shared, leaves it too and returns true. What is sent to that group
    /// then misses both of us, and the pid that the job's parent knows names a group, as the parent may expect.
    bool follow_job();

    /// Moves the terminal to the one of our two groups that should have it, if the other has.
    void keep_terminal() const;
    /// Gives our own group the terminal if it has a member that could not ask for it, now and at the last look. One
    /// look is not enough, since programs block signals for a moment as they start.
    void look_at_pipeline();
    /// Gives the terminal to one of our two groups, and returns true, if it is in the hands of either.
    bool hand_terminal_to(pid_t group);
    /// Makes the job's group the one that should have the terminal, as at the start.
    void lend_terminal_again() {
        terminal_user_ = job_;
        looks_unable_to_ask_ = 0;
    }

    // Once the job has ended, these put things back as they were.
    void give_terminal_back() { hand_terminal_to(first_group_); }
    void rejoin_first_group() const;

private:
    enum class Role { member, group_leader, session_leader };

    Role choose_role() const;
    bool has_terminal() const;

    pid_t first_group_;
    Descriptor terminal_;
    Role role_;
    pid_t job_ = 0;
    pid_t terminal_user_ = 0;      ///< the group that should have the terminal
    int looks_unable_to_ask_ = 0;  ///< how many looks in a row have found such a member
};

}  // namespace cuguard
