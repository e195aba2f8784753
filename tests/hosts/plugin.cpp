// A library that is linked to every hooked name, and that uses the loader in ways that depend on who is asking.
#include <dlfcn.h>

#include <atomic>
#include <cstdlib>
#include <thread>

#include "tests/hosts/raw_call.hpp"

namespace {

/// Keeps the call before it from becoming a jump.
template <class T>
T returned(T value) {
    asm volatile("" ::: "memory");
    return value;
}

}  // namespace

#define CUGUARD_CALL(name, ...)      \
    EXPORT int name(RAW_PARAMETERS); \
    EXPORT int linked_##name(RAW_PARAMETERS) { return returned(name(RAW_ARGUMENTS)); }
#include "tracer/calls/calls.def"

namespace narrow {
EXPORT int create(void** handle) asm("cudnnCreate");
EXPORT int allocate(void** pointer, size_t bytes) asm("cudaMalloc");
EXPORT int release(void* pointer) asm("cudaFree");
}  // namespace narrow

/// Compiles to a jump, so the return address is in whoever called this.
EXPORT int tail_call(void** handle) { return narrow::create(handle); }

EXPORT void* look_up(void* handle, const char* name) { return returned(dlsym(handle, name)); }
EXPORT void* look_up_version(void* handle, const char* name, const char* version) {
    return returned(dlvsym(handle, name, version));
}
EXPORT void* open_sibling(const char* name) { return returned(dlopen(name, RTLD_NOW)); }

/// Allocates and frees, with 1000 allocations live at most. The library behind it leaves each pointer as it is.
EXPORT void churn(long pairs) {
    for (long round = 0; round < pairs / 1000; ++round) {
        for (uintptr_t i = 1; i <= 2000; ++i) {
            void* pointer = reinterpret_cast<void*>((i % 1000 + 1) * 512);
            i <= 1000 ? narrow::allocate(&pointer, 512) : narrow::release(pointer);
        }
    }
}

static std::atomic<int> stage = 0;

EXPORT void allocate_when_asked() {
    while (stage != 1) std::this_thread::yield();
    narrow::allocate(nullptr, 2);
    stage = 2;
}

/// Has the thread in allocate_when_asked allocate, then a new one, and waits for both.
EXPORT void ask_and_wait() {
    stage = 1;
    while (stage != 2) std::this_thread::yield();
    pthread_t thread{};
    pthread_create(&thread, nullptr, [](void* none) { return narrow::allocate(nullptr, 3), returned(none); }, nullptr);
    pthread_join(thread, nullptr);
}

[[gnu::constructor]] static void allocate_while_loading() {
    if (void* pointer = nullptr; getenv("PLUGIN_ALLOCATES") != nullptr) narrow::allocate(&pointer, 1);
}
