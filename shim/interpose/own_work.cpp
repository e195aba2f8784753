#include "shim/interpose/own_work.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <csignal>
#include <mutex>

#include "shim/interpose/arch/valgrind.hpp"
#include "tracer/base/mutex.hpp"
#include "tracer/base/units.hpp"

/// In arch/stack_switch.S.
extern "C" [[gnu::visibility("hidden")]] void cuguard_call_on_stack(void (*work)(void*), void* argument, void* top);

namespace cuguard::shim {
namespace {

/// The loader and the driver run on it too. Only the pages that are touched take memory.
constexpr size_t stack_size = 512 * KiB;
constexpr size_t guard_size = 4 * KiB;
/// More than the frames that lie between run_on_spare_stack's and the spare stack.
constexpr size_t own_frames = 512;

/// One is kept for the next use. Threads that need one at the same time make their own. The lock is only ever tried. An
/// atomic flag would do, but then a host's ThreadSanitizer would see races on that stack.
constinit std::mutex kept_stack_lock;
constinit char* kept_stack = nullptr;

/// Recording a call from a new stack takes about 8 KiB.
constexpr size_t room_for_recording = 32 * KiB;

struct Detour {
    uintptr_t top = 0;        ///< of the spare stack, or 0 while the thread is not on one
    uintptr_t departure = 0;  ///< where it left the host's stack
};
CUGUARD_THREAD_LOCAL Detour detour;
CUGUARD_THREAD_LOCAL AddressRange known_stack;

[[gnu::always_inline]] inline uintptr_t this_frame() { return reinterpret_cast<uintptr_t>(__builtin_frame_address(0)); }

const AddressRange& thread_stack() {
    if (known_stack.size == 0) {
        known_stack = find_thread_stack();
        const uintptr_t tight = std::min(known_stack.size, room_for_recording);
        roomy_stack = {known_stack.begin + tight, known_stack.size - tight};
    }
    return known_stack;
}

char* new_stack() {
    void* memory = mmap(nullptr, stack_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (memory == MAP_FAILED) return nullptr;
    mprotect(memory, guard_size, PROT_NONE);
    return static_cast<char*>(memory);
}

}  // namespace

bool has_room() noexcept {
    thread_stack();
    return detour.top != 0 || roomy_stack.contains(this_frame());
}

LiveFrames live_frames() noexcept {
    LiveFrames live;
    uintptr_t innermost_of_host = this_frame();
    if (detour.top != 0) {
        live.spare = {this_frame(), detour.top - this_frame()};
        innermost_of_host = detour.departure;
    }
    const AddressRange& own = thread_stack();
    if (own.contains(innermost_of_host)) live.own = {innermost_of_host, own.end() - innermost_of_host};
    return live;
}

bool has_left(const void* earlier, const void* frame) noexcept {
    if (frame < earlier || detour.top != 0) return false;
    // A signal handler's own stack may lie above the frames that it has interrupted.
    stack_t handlers{};
    if (sigaltstack(nullptr, &handlers) != 0 || (handlers.ss_flags & SS_ONSTACK) == 0) return true;
    return AddressRange{reinterpret_cast<uintptr_t>(handlers.ss_sp), handlers.ss_size}.contains(earlier);
}

void run_on_spare_stack(void (*work)(void*), void* argument) noexcept {
    if (detour.top != 0) return work(argument);
    const SignalsDeferred deferred;
    const Undisturbed undisturbed;
    const std::unique_lock kept(kept_stack_lock, std::try_to_lock);
    if (kept && kept_stack == nullptr) kept_stack = new_stack();
    char* stack = kept ? kept_stack : new_stack();
    // A process that is out of address space must still be told so, and most threads have stack enough.
    if (stack == nullptr) return work(argument);

    detour = {.top = reinterpret_cast<uintptr_t>(stack + stack_size), .departure = this_frame() - own_frames};
    const uintptr_t id = valgrind::announce_stack(stack, stack + stack_size);
    cuguard_call_on_stack(work, argument, stack + stack_size);
    valgrind::forget_stack(id);
    detour = {};
    if (!kept) munmap(stack, stack_size);
}

}  // namespace cuguard::shim
