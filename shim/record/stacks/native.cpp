#include "shim/record/stacks/native.hpp"

#include <fcntl.h>
#define UNW_LOCAL_ONLY
#include <libunwind.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shim/interpose/loader.hpp"
#include "shim/interpose/module.hpp"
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

// libunwind tests whether an address is readable by writing it to a pipe that it keeps open. If the host closed those
// descriptors and reused their numbers, it would read from and write to the host's files. So our copy gets a
// pipe that exists only here.
namespace pipeless {

constexpr int descriptor = INT32_MAX;

int pipe2(int* ends, int /*flags*/) {
    ends[0] = ends[1] = descriptor;
    return 0;
}

ssize_t read(int fd, void* buffer, size_t size) { return fd == descriptor ? 1 : ::read(fd, buffer, size); }

// libunwind also frees its cache through this, when ThreadSanitizer has already let go of the thread.
[[gnu::no_sanitize("thread")]] long syscall(long number, long a, long b, long c, long d, long e, long f) {
    if (number != SYS_write || static_cast<int>(a) != descriptor) return ::syscall(number, a, b, c, d, e, f);
    // The kernel reads a signal mask before it finds that the request makes no sense.
    const bool readable = b >= 4096 && ::syscall(SYS_rt_sigprocmask, -1, b & ~7L, 0, 8) != 0 && errno != EFAULT;
    errno = readable ? 0 : EFAULT;
    return readable ? 1 : -1;
}

void install(const Module& libunwind) {
    const auto imports = libunwind.imports([](const char* name) { return is_one_of(name, "pipe2 read syscall"); });
    // Without all three this is a libunwind that works some other way.
    if (imports.size() != 3) return;
    for (const Import& import : imports) {
        redirect(import, import.name[0] == 'p'   ? reinterpret_cast<void*>(pipe2)
                         : import.name[0] == 'r' ? reinterpret_cast<void*>(read)
                                                 : reinterpret_cast<void*>(syscall));
    }
}

}  // namespace pipeless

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
        pipeless::install(*module_at(modules, function));
        find_stepwise(*module_at(modules, function));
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
