// pthread_getattr_np would answer this, but it calls malloc, and a hook may be running inside the host's.
#include "shim/interpose/thread_stack.hpp"

#include <pthread.h>
#include <sys/auxv.h>
#include <sys/resource.h>

#include <algorithm>
#include <optional>

#include "tracer/base/units.hpp"

namespace cuguard::shim {
namespace {

/// glibc keeps a thread's descriptor at the top of its stack. Three adjacent words of it give the start and the size
/// of the block, and the size of the guard at its foot. Their offset varies between versions, so they are recognised
/// by describing a block that ends just above the descriptor. The main thread has no such block.
std::optional<AddressRange> stack_in_descriptor() {
    constexpr size_t words_searched = 2048 / sizeof(uintptr_t);
    constexpr size_t least_stack = 16 * KiB;
    constexpr size_t most_above_descriptor = 8 * KiB;

    const uintptr_t descriptor = pthread_self();
    const auto* words = reinterpret_cast<const uintptr_t*>(descriptor);
    for (size_t at = words_searched - 3; at > 0; --at) {
        const AddressRange block{words[at], words[at + 1]};
        const uintptr_t guard = words[at + 2];
        const bool is_plausible = block.size >= least_stack && block.size < block.begin && guard < block.size;
        if (is_plausible && block.contains(descriptor) && block.end() - descriptor < most_above_descriptor) {
            return AddressRange{block.begin + guard, descriptor - block.begin - guard};
        }
    }
    return std::nullopt;
}

/// The kernel puts the program's name at the very top of it.
AddressRange main_stack() {
    // With no limit, other mappings still lie further away than this.
    constexpr rlim_t largest = 64 * MiB;
    rlimit limit{};
    getrlimit(RLIMIT_STACK, &limit);
    const uintptr_t size = std::min(limit.rlim_cur, largest);
    return {getauxval(AT_EXECFN) - size, size};
}

}  // namespace

AddressRange find_thread_stack() {
    const std::optional<AddressRange> stack = stack_in_descriptor();
    return stack ? *stack : main_stack();
}

}  // namespace cuguard::shim
