// How cuguard does its own work on a thread of the host's.
//
// A hook may be called anywhere: before constructors and after destructors, in a signal handler, on a tiny stack, under
// the host's allocator lock or under the loader's. So all code in shim/ keeps to these rules:
// - State is constinit and is never destroyed.
// - No exception leaves the shim, and no frame with a destructor lies beneath a real call: the host's unwinder
//   cannot run the cleanups of our private C++ runtime. record/hooks.cpp is compiled without exceptions for that
//   reason.
// - No lock of ours is held across a call into the loader, CUDA or a framework.
// - An allocation or a free, even one that fails, takes neither the loader's lock nor the host's malloc.
// - Work that needs a few KiB of stack is done with_room(), and work that needs more is done aside().
#pragma once

#include <exception>
#include <utility>

#include "shim/interpose/thread_stack.hpp"
#include "tracer/base/system.hpp"

#define CUGUARD_THREAD_LOCAL constinit thread_local __attribute__((tls_model("initial-exec")))

namespace cuguard::shim {

/// While this is set, the thread's calls are cuguard's own, and are neither recorded nor changed.
inline CUGUARD_THREAD_LOCAL bool in_own_work = false;

/// The part of the thread's own stack that has room beneath it for recording a call. Empty until has_room() is asked.
inline CUGUARD_THREAD_LOCAL AddressRange roomy_stack;
/// False near the end of a stack, and on one whose size cannot be known, such as a coroutine's.
bool has_room() noexcept;

void run_on_spare_stack(void (*work)(void*), void* argument) noexcept;

/// Where the frames that are now in progress lie.
struct LiveFrames {
    AddressRange spare;  ///< ours, if we are on a spare stack
    AddressRange own;    ///< the host's, or empty if it is not running on the thread's own stack
};
LiveFrames live_frames() noexcept;

#if __cpp_exceptions
/// The host sees no change of errno, no cancellation and no exception: if memory runs out, only the work is lost.
template <class Work>
void quietly(Work&& work) noexcept {
    const Undisturbed undisturbed;
    const bool was_in_own_work = std::exchange(in_own_work, true);
    try {
        work();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    }
    in_own_work = was_in_own_work;
}

/// As quietly(), but on a stack of our own. Signals wait meanwhile, since their handlers expect the thread's stack.
template <class Work>
void aside(Work work) noexcept {
    run_on_spare_stack([](void* argument) { quietly(*static_cast<Work*>(argument)); }, &work);
}

/// As quietly(), but aside if the stack is tight.
template <class Work>
void with_room(Work work) noexcept {
    if (has_room()) {
        quietly(work);
    } else {
        aside(work);
    }
}
#endif

}  // namespace cuguard::shim
