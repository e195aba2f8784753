// The calling thread's Python stack, for CPython 3.8 to 3.14.
//
// A hook runs under the framework's allocator lock, so it must never wait for the GIL. It need not: only the thread
// itself changes its frames, and they keep their code objects alive. On any other interpreter there is no stack.
#pragma once

#include <bit>

#include "tracer/trace/stack_tree.hpp"

namespace cuguard::shim {

/// Folds the frames into `digest` cheaply. It stays as it is if there are none.
void digest_python_stack(uint64_t& digest) noexcept;

/// An address that is only good for comparing. Frames are counted from the innermost.
uint64_t first_argument_in_python_frame(size_t index) noexcept;

/// Its texts last while the thread is in this call, and while `converted` does.
std::vector<PythonFrame> python_stack(std::deque<std::string>& converted);

// These two are for after a Python stack has been taken.

/// 12 for Python 3.12.
int python_minor_version() noexcept;
/// The text of a string object, as python_stack would give it, from a copy of its first `longest_python_string` bytes.
std::string python_text(const char* copy);
constexpr size_t longest_python_string = 2200;

inline void mix(uint64_t& digest, uint64_t value) { digest = (std::rotl(digest, 23) ^ value) * 0x9e3779b97f4a7c15; }

}  // namespace cuguard::shim
