#include "shim/record/stacks/native.hpp"

#define UNW_LOCAL_ONLY
#include <libunwind.h>
#include <sys/prctl.h>

#include <cstring>

#include "shim/interpose/loader.hpp"
#include "shim/interpose/module.hpp"
#include "shim/record/stacks/unwinder.hpp"
#include "tracer/base/safe_copy.hpp"
#include "tracer/base/text.hpp"

namespace cuguard::shim {
namespace {

int no_backtrace(void** /*frames*/, int /*size*/) { return 0; }

// libunwind's names are macros for others that say which processor they are for.
#define QUOTED(name) #name
#define SYMBOL(name) QUOTED(name)

constinit struct {
    int (*get_context)(unw_context_t*);
    decltype(&unw_init_local) start;
    decltype(&unw_step) step;
    decltype(&unw_get_reg) get_register;
    decltype(&unw_flush_cache) flush;
    unw_addr_space_t* space;
} stepwise{};

int stepwise_backtrace(void** frames, int size) {
    unw_context_t context;
    unw_cursor_t cursor;
    if (stepwise.get_context(&context) != 0 || stepwise.start(&cursor, &context) != 0) return 0;
    int count = 0;
    for (unw_word_t address = 0; count < size && stepwise.step(&cursor) > 0; ++count) {
        if (stepwise.get_register(&cursor, UNW_REG_IP, &address) != 0) break;
        frames[count] = reinterpret_cast<void*>(address);
    }
    return count;
}

void find_stepwise(const Module& libunwind) {
    const auto find = [&]<class Pointer>(Pointer& into, const char* name) { into = libunwind.find<Pointer>(name); };
    find(stepwise.get_context, SYMBOL(unw_tdep_getcontext));
    find(stepwise.start, SYMBOL(unw_init_local));
    find(stepwise.step, SYMBOL(unw_step));
    find(stepwise.get_register, SYMBOL(unw_get_reg));
    find(stepwise.flush, SYMBOL(unw_flush_cache));
    find(stepwise.space, SYMBOL(unw_local_addr_space));
}

bool read_through_kernel(const void* place, unw_word_t& value) {
    // A sandbox may end a process for the system call that copies, which is meant for debuggers.
    if (prctl(PR_GET_SECCOMP) == 0) return copy_without_faults({{&value, place, sizeof value}}) == 0;
    if (reinterpret_cast<uintptr_t>(place) % sizeof value != 0 || !is_readable(place)) return false;
    std::memcpy(&value, place, sizeof value);
    return true;
}

/// Generated code has no unwind information, so libunwind takes its rbp for a frame pointer, and that may hold
/// anything. libunwind checks such an address, but trusts a page for good once it has been readable. We let it read
/// only the frames that are in progress. Where their extent is unknown, the kernel does the reading, which cannot
/// fault.
[[gnu::no_sanitize("address", "thread")]] int read_stack(unw_addr_space_t /*space*/, unw_word_t address,
                                                         unw_word_t* value, int is_write, void* /*walk*/) {
    void* place = reinterpret_cast<void*>(address);
    // It writes only to its own copy of the registers.
    if (is_write != 0) {
        std::memcpy(place, value, sizeof *value);
        return 0;
    }

    const LiveFrames live = live_frames();
    const auto holds_word = [&](const AddressRange& frames) {
        return frames.contains(address) && frames.contains(address + sizeof *value - 1);
    };
    if (holds_word(live.own) || holds_word(live.spare)) {
        std::memcpy(value, place, sizeof *value);
        return 0;
    }
    return live.own.size == 0 && read_through_kernel(place, *value) ? 0 : -UNW_EINVAL;
}

void guard_reads(const Module& libunwind) {
    const auto accessors_of = libunwind.find<decltype(&unw_get_accessors)>(SYMBOL(unw_get_accessors));
    accessors_of(*stepwise.space)->access_mem = read_stack;
}

}  // namespace

constinit std::atomic<Backtrace> backtrace = no_backtrace;

std::string open_unwinder() {
    const std::string path = std::string(directory_of(real_path(own_path()))) + "/cuguard/unwind.so";
    const LoaderUse use;
    // It has a soname of its own and binds to itself first, so it never meets a libunwind of the host's.
    void* library = system_loader().open(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
    void* function = library != nullptr ? system_loader().sym(library, "unw_backtrace") : nullptr;
    if (function == nullptr) return LoaderUse::error();

    // The list's lock also keeps two threads from doing this together.
    with_modules([&](Modules modules) {
        if (backtrace != no_backtrace) return;
        const Module& libunwind = *module_at(modules, function);
        replace_unwinder_imports(libunwind);
        find_stepwise(libunwind);
        guard_reads(libunwind);
        backtrace = reinterpret_cast<Backtrace>(function);
    });
    return {};
}

void distrust_unwinding_cache() {
    if (stepwise.flush == nullptr) return;
    stepwise.flush(*stepwise.space, 0, 0);
    backtrace = stepwise_backtrace;
}

}  // namespace cuguard::shim
