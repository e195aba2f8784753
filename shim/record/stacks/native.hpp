// Native stacks, through a private copy of libunwind.
#pragma once

#include <algorithm>
#include <atomic>
#include <span>
#include <string>

namespace cuguard::shim {

using Backtrace = int (*)(void**, int);

/// Until this has succeeded, there are no native stacks. It uses the loader. Returns why it failed, if it did.
std::string open_unwinder();

extern constinit std::atomic<Backtrace> backtrace;

/// Fills `frames` with return addresses, innermost first, and returns how many. Inline, since each frame of ours is
/// one more to unwind. It needs a ListUse.
[[gnu::always_inline]] inline size_t native_frames(std::span<void*> frames) noexcept {
    return std::max(backtrace.load(std::memory_order_acquire)(frames.data(), static_cast<int>(frames.size())), 0);
}

/// For when a module that was in a stack has been unloaded. libunwind's fast path remembers each address's frame for
/// good, and would crash on other code at that address. So from here on, stacks are taken the slow way.
void distrust_unwinding_cache();

}  // namespace cuguard::shim
