#include "tracer/base/safe_copy.hpp"

#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cassert>
#include <cerrno>
#include <cstdint>
#include <utility>

namespace cuguard {

int copy_without_faults(std::initializer_list<MemoryCopy> copies) noexcept {
    constexpr size_t most_copies = 2;
    assert(copies.size() <= most_copies);
    iovec to[most_copies];
    iovec from[most_copies];
    size_t count = 0;
    size_t bytes = 0;
    for (const MemoryCopy& copy : copies) {
        to[count] = {copy.to, copy.bytes};
        from[count] = {const_cast<void*>(copy.from), copy.bytes};
        bytes += copy.bytes;
        ++count;
    }

    // The thread's id stands for the process even when its main thread has ended.
    const int usual_errno = std::exchange(errno, EFAULT);
    const long copied = syscall(SYS_process_vm_readv, syscall(SYS_gettid), to, count, from, count, 0L);
    const int error = std::exchange(errno, usual_errno);
    return copied == static_cast<long>(bytes) ? 0 : error;
}

bool is_readable(const void* address) noexcept {
    // The kernel reads a signal mask before it finds that the request makes no sense.
    const uintptr_t word = reinterpret_cast<uintptr_t>(address) & ~uintptr_t{7};
    return word != 0 && syscall(SYS_rt_sigprocmask, -1, word, 0, 8) != 0 && errno != EFAULT;
}

}  // namespace cuguard
