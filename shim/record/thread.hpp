// What the shim keeps for each thread.
//
// Rules for all code in shim/:
// - State is constinit and is never destroyed, since hooks run before constructors and after destructors.
// - No exception leaves the shim, and no frame with a destructor lies beneath a real call: the host's unwinder
//   cannot run the cleanups of our private C++ runtime. hooks.cpp is compiled without exceptions for that reason.
// - No lock of ours is held across a call into the loader, CUDA or a framework.
#pragma once

#include <exception>

#include "tracer/base/system.hpp"
#include "tracer/trace/events.hpp"

namespace cuguard::shim {

struct Recorder;

/// The hooked call that a thread is inside.
struct Nesting {
    uint8_t depth = 0;
    CallId id = CallId::count;
    Effect effect = Effect::other;
    bool in_create = false;
    bool in_collective = false;
    bool injected = false;  ///< cuguard asked for it
};

struct Thread {
    Recorder* recorder = nullptr;
    Nesting nesting;
    bool busy = false;   ///< in cuguard's own code, whose calls are neither recorded nor changed
    bool quick = false;  ///< has a recorder, and no setting needs the slow path for each call

    // The thread's dealings with the loader.
    bool loader_attention = false;  ///< set while either of the next two needs it
    char* pending_load = nullptr;   ///< a dlopen whose result has not been looked at
    char* held_error = nullptr;     ///< what dlerror would have said, had we not used the loader since
    char* returned_error = nullptr;
    int pending_flags = 0;

    const void* outermost_frame = nullptr;
};

inline constinit thread_local Thread this_thread __attribute__((tls_model("initial-exec")));

/// Runs cuguard's own work on the host's thread. The host sees no change of errno, no cancellation and no exception:
/// if memory runs out, only the work is lost.
#if __cpp_exceptions
template <class Work>
void quietly(Work&& work) noexcept {
    const Undisturbed undisturbed;
    const bool was_busy = std::exchange(this_thread.busy, true);
    try {
        work();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    }
    this_thread.busy = was_busy;
}
#endif

}  // namespace cuguard::shim
