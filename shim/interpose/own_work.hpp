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
// - Work that needs more than a little stack is done aside().
#pragma once

#include <exception>
#include <utility>

#include "tracer/base/system.hpp"

#define CUGUARD_THREAD_LOCAL constinit thread_local __attribute__((tls_model("initial-exec")))

namespace cuguard::shim {

/// While this is set, the thread's calls are cuguard's own, and are neither recorded nor changed.
inline CUGUARD_THREAD_LOCAL bool in_own_work = false;

void run_on_spare_stack(void (*work)(void*), void* argument) noexcept;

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
#endif

}  // namespace cuguard::shim
