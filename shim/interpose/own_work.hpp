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
/// Where the outermost piece of it began. A signal handler may have jumped out of that since.
inline CUGUARD_THREAD_LOCAL const void* own_work_frame = nullptr;

/// The part of the thread's own stack that has room beneath it for recording a call. Empty until has_room() is asked.
inline CUGUARD_THREAD_LOCAL AddressRange roomy_stack;
/// False near the end of a stack, and on one whose size cannot be known, such as a coroutine's.
bool has_room() noexcept;

/// Whether `frame` shows that the thread has left `earlier` for good, as by a longjmp.
bool has_left(const void* earlier, const void* frame) noexcept;

void run_on_spare_stack(void (*work)(void*), void* argument) noexcept;

/// Where the frames that are now in progress lie.
struct LiveFrames {
    AddressRange spare;  ///< ours, if we are on a spare stack
    AddressRange own;    ///< the host's, or empty if it is not running on the thread's own stack
};
LiveFrames live_frames() noexcept;

#if __cpp_exceptions
/// The host sees no change of errno and no exception: if memory runs out, only the work is lost. The work may reach a
/// point of cancellation only aside(), under a Mutex or in the log, which all guard against that themselves.
template <class Work>
void briefly(Work&& work) noexcept {
    const int usual_errno = errno;
    const bool was_in_own_work = in_own_work;
    if (!was_in_own_work) own_work_frame = &usual_errno;
    in_own_work = true;
    try {
        work();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    }
    in_own_work = was_in_own_work;
    errno = usual_errno;
}

/// As briefly(), for any work. The thread cannot be cancelled meanwhile.
template <class Work>
void quietly(Work&& work) noexcept {
    const Undisturbed undisturbed;
    briefly(work);
}

/// As quietly(), but on a stack of our own. Signals wait meanwhile, since their handlers expect the thread's stack.
template <class Work>
void aside(Work work) noexcept {
    run_on_spare_stack([](void* argument) { briefly(*static_cast<Work*>(argument)); }, &work);
}

/// As briefly(), but aside if the stack is tight.
template <class Work>
void with_room(Work work) noexcept {
    if (has_room()) {
        briefly(work);
    } else {
        aside(work);
    }
}
#endif

}  // namespace cuguard::shim
