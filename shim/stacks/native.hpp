// Native stacks, through a private copy of libunwind.
#pragma once

#include <span>

namespace cuguard::shim {

/// Fills `frames` with return addresses, innermost first, and returns how many. The first use opens libunwind; if
/// that fails it is said once, and there are no native stacks.
size_t native_frames(std::span<void*> frames) noexcept;

}  // namespace cuguard::shim
