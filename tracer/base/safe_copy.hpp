// Copies within this process through the kernel, where a bad page gives an error and not a signal.
#pragma once

#include <cstddef>
#include <initializer_list>

namespace cuguard {

struct MemoryCopy {
    void* to;
    const void* from;
    size_t bytes;
};

/// Makes one or two copies, in order. Returns 0, or EFAULT at a page that cannot be read or written, or another errno
/// if a sandbox forbids the system call. It leaves errno alone, and is safe in a signal handler.
int copy_without_faults(std::initializer_list<MemoryCopy> copies) noexcept;

/// Whether the aligned word at this address could be read just now. It changes errno.
bool is_readable(const void* address) noexcept;

}  // namespace cuguard
