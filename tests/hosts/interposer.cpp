// Another tool's preload, of the usual kind: it wraps dlsym in a function, and counts calls to cudaMalloc.
#include <dlfcn.h>

#include "tests/hosts/raw_call.hpp"

extern "C" {
[[gnu::visibility("default")]] int interposed_lookups;
[[gnu::visibility("default")]] int interposed_allocations;
}

namespace {

decltype(&dlsym) next_dlsym() { return reinterpret_cast<decltype(&dlsym)>(dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5")); }

}  // namespace

EXPORT void* dlsym(void* handle, const char* name) noexcept {
    ++interposed_lookups;
    return next_dlsym()(handle, name);
}

EXPORT int cudaMalloc(void** pointer, uint64_t bytes) {
    ++interposed_allocations;
    return reinterpret_cast<int (*)(void**, uint64_t)>(next_dlsym()(RTLD_NEXT, "cudaMalloc"))(pointer, bytes);
}
