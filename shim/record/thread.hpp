// What recording keeps for each thread.
#pragma once

#include "shim/interpose/list_use.hpp"
#include "shim/interpose/own_work.hpp"
#include "tracer/calls/table.hpp"
#include "tracer/trace/pools.hpp"

namespace cuguard::shim {

class Recorder;

/// The hooked call that a thread is inside.
struct Nesting {
    /// The depth while a hook is writing, when a call from a signal handler must not write too.
    static constexpr uint8_t writing = UINT8_MAX;

    uint8_t depth = 0;
    CallId id = CallId::count;
    Effect effect = Effect::other;
    bool in_create = false;
    bool in_collective = false;
    bool injected = false;  ///< cuguard asked for it
};

/// Which of the frequent calls need nothing but recording, as a set of bits.
enum QuickCalls : uint8_t { no_quick_calls = 0, quick_allocations = 1, quick_releases = 2 };
inline constexpr uint8_t nothing_is_quick = no_quick_calls;

struct Thread {
    Recorder* recorder = nullptr;
    /// Points to a set of QuickCalls, which is empty unless there is a recorder. See ProcessMark.
    const uint8_t* quick = &nothing_is_quick;
    Nesting nesting;
    const void* outermost_frame = nullptr;

    /// The pool whose request the thread is serving, if its CUDA calls are to be put down to that.
    struct Serving {
        const void* allocator = nullptr;
        PoolKind kind{};
    } serving;

    /// Sends its calls down the slow path, until the outermost has ended.
    void leave_quick_path() { quick = &nothing_is_quick; }
    /// For a recorder that is another process's, or that may have been left in the middle of a record.
    void forget_recorder() {
        recorder = nullptr;
        leave_quick_path();
    }
    /// Whether the thread may be in the middle of a record, as a signal handler finds it.
    bool is_writing() const { return in_own_work || nesting.depth == Nesting::writing; }
    /// For when whatever the thread was doing for cuguard will never go on.
    void abandon_work() {
        if (is_writing()) forget_recorder();
        abandon_list_use();
        in_own_work = false;
        nesting = {};
    }
};

inline CUGUARD_THREAD_LOCAL Thread this_thread;

}  // namespace cuguard::shim
