#include "shim/record/stacks/unwinder.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "shim/interpose/list_use.hpp"
#include "shim/interpose/module.hpp"
#include "shim/interpose/own_work.hpp"
#include "tracer/base/safe_copy.hpp"

namespace cuguard::shim {
namespace {

// libunwind tests whether an address is readable by writing it to a pipe that it keeps open. If the host closed those
// descriptors and reused their numbers, it would read from and write to the host's files. So our copy gets a pipe that
// exists only here.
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
    const bool readable = is_readable(reinterpret_cast<const void*>(b));
    errno = readable ? 0 : EFAULT;
    return readable ? 1 : -1;
}

}  // namespace pipeless

// glibc takes the thread-local variables of a library that was opened, and the values of all but the first keys, from
// malloc. Those of our own library exist from a thread's start, so libunwind's are kept among them.
namespace per_thread {

struct VariableIndex {
    size_t module;
    size_t offset;
};

alignas(16) CUGUARD_THREAD_LOCAL char variables[128]{};
CUGUARD_THREAD_LOCAL void* cache = nullptr;
constinit void (*free_cache)(void*) = nullptr;

void* variable(const VariableIndex* index) { return variables + index->offset; }

int create_key(pthread_key_t* /*key*/, void (*destructor)(void*)) {
    free_cache = destructor;
    return 0;
}

int set_value(pthread_key_t /*key*/, void* value) {
    cache = value;
    return 0;
}

}  // namespace per_thread

struct Replacement {
    std::string_view name;
    void* function;

    template <class Function>
    Replacement(std::string_view import_name, Function* own)
        : name(import_name), function(reinterpret_cast<void*>(own)) {}
};

/// All or none: without every one of these imports, it is a libunwind that works in some other way.
void replace_together(const Module& libunwind, std::initializer_list<Replacement> replacements) {
    const std::vector<Import> imports = libunwind.imports([](const char*) { return true; });
    for (const Replacement& replacement : replacements) {
        if (std::ranges::count(imports, replacement.name, &Import::name) == 0) return;
    }
    for (const Import& import : imports) {
        const auto* match = std::ranges::find(replacements, import.name, &Replacement::name);
        if (match != replacements.end()) libunwind.redirect(import.slot, match->function);
    }
}

}  // namespace

void replace_unwinder_imports(const Module& libunwind) {
    replace_together(libunwind, {{"pipe2", pipeless::pipe2}, {"read", pipeless::read}, {"syscall", pipeless::syscall}});
    replace_together(libunwind,
                     {{"pthread_key_create", per_thread::create_key}, {"pthread_setspecific", per_thread::set_value}});

    replace_together(libunwind, {{"dl_iterate_phdr", iterate_modules}});

    const ElfW(Phdr)* variables = libunwind.segment(PT_TLS);
    if (variables != nullptr && variables->p_filesz == 0 && variables->p_memsz <= sizeof per_thread::variables) {
        replace_together(libunwind, {{"__tls_get_addr", per_thread::variable}});
    }
}

void release_unwinder_cache() {
    // libunwind counts these calls, and sets the value again until glibc's last round of destructors.
    while (void* cache = std::exchange(per_thread::cache, nullptr)) per_thread::free_cache(cache);
}

}  // namespace cuguard::shim
