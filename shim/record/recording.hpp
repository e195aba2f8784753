// What all threads share in recording a process: its trace, the model that follows that, and its stacks.
#pragma once

#include "shim/record/process_mark.hpp"
#include "shim/record/recorder.hpp"
#include "shim/record/stacks/cells.hpp"
#include "shim/record/stacks/table.hpp"
#include "tracer/base/log.hpp"
#include "tracer/state/follower.hpp"

namespace cuguard::shim {

class Policy;

/// It begins at the process's first hooked call, and is never destroyed. A child leaves its parent's untouched.
class Recording {
public:
    struct FirstCall {
        CallId id;
        std::string origin;
    };

    /// `parent` is that of the process that this one was forked from, or null.
    Recording(const Settings& chosen, const Recording* parent);

    /// Before any call is recorded. Policies are told of each call in this order.
    void set_policies(std::vector<Policy*> all);

    /// The run's directory, or an empty string if no file is being written.
    std::string directory();

    Recorder& lend_recorder();
    void take_back(Recorder& recorder);

    /// The driver's description of a GPU is asked for only once. Null if it has yet to be.
    const fact::Device* known_device(int ordinal);
    const fact::Device& add_device(const fact::Device& device);

    const Settings& settings;
    const pid_t pid;
    const Log log;
    const ProcessMark mark;

private:
    std::string run_;  ///< its name, once the store has wanted a file

public:
    Store store;
    Follower model;
    StackTable stacks;
    Cells cells;
    std::vector<Policy*> policies;

    std::atomic<const FirstCall*> first_call = nullptr;
    std::atomic<uint32_t> context_changes = 0;  ///< rises when a context ends, since its address may be used again
    std::atomic<bool> exiting = false;

private:
    GrowingFile::Maker file_maker();

    Mutex mutex_;  ///< for the rest
    std::map<int, fact::Device> devices_;
    std::vector<Recorder*> idle_recorders_;
    uint32_t lanes_ = 0;
};

/// Gives this thread a recorder.
Recorder& take_recorder(Recording& recording);

// session.cpp has these two, since it chooses the policies.

/// Null if none has begun.
Recording* current_recording();
/// Returns the current one if there is one. Throws bad_alloc.
Recording& begin_recording();

}  // namespace cuguard::shim
