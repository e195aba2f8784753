#include "shim/interpose/own_work.hpp"

#include <sys/mman.h>

#include <atomic>

#include "tracer/base/mutex.hpp"
#include "tracer/base/units.hpp"

/// In arch/stack_switch.S.
extern "C" [[gnu::visibility("hidden")]] void cuguard_call_on_stack(void (*work)(void*), void* argument, void* top);

namespace cuguard::shim {
namespace {

/// The loader and the driver run on it too. Only the pages that are touched take memory.
constexpr size_t stack_size = 512 * KiB;
constexpr size_t guard_size = 4 * KiB;

/// One is kept for the next use. Threads that need one at the same time make their own.
constinit std::atomic<char*> spare_stack = nullptr;
CUGUARD_THREAD_LOCAL bool on_spare_stack = false;

char* take_stack_memory() {
    if (char* spare = spare_stack.exchange(nullptr)) return spare;
    void* memory = mmap(nullptr, stack_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (memory == MAP_FAILED) return nullptr;
    mprotect(memory, guard_size, PROT_NONE);
    return static_cast<char*>(memory);
}

}  // namespace

void run_on_spare_stack(void (*work)(void*), void* argument) noexcept {
    if (on_spare_stack) return work(argument);
    const Undisturbed undisturbed;
    const SignalsDeferred deferred;
    char* stack = take_stack_memory();
    // A process that is out of address space must still be told so, and most threads have stack enough.
    if (stack == nullptr) return work(argument);

    on_spare_stack = true;
    cuguard_call_on_stack(work, argument, stack + stack_size);
    on_spare_stack = false;
    if (char* surplus = spare_stack.exchange(stack)) munmap(surplus, stack_size);
}

}  // namespace cuguard::shim
