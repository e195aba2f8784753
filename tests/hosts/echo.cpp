// A library with every hooked name, which only notes what reached it. Each copy is built with a number of its own.
#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <string_view>

#include "tests/hosts/raw_call.hpp"

#ifndef ECHO_COPY
#define ECHO_COPY 0
#endif

struct Echo {
    const char* name;
    uint64_t calls;
    uint64_t registers[6];
    Spill spill;
    int status;     ///< what calls return
    int anonymous;  ///< whether cuGetProcAddress answers with addresses that are not exported
    int newest;     ///< the version of the newest variant that it knows, if not 0
    void (*during)();
};

extern "C" {
[[gnu::visibility("default")]] Echo echo;
}

namespace {

int note(const char* name, RAW_PARAMETERS) {
    echo.name = name;
    ++echo.calls;
    const uint64_t registers[] = {a, b, c, d, e, f};
    std::memcpy(echo.registers, registers, sizeof registers);
    echo.spill = spill;
    if (echo.during != nullptr) echo.during();
    return echo.status + ECHO_COPY;
}

// Real drivers use the loader while they load.
[[gnu::constructor]] void look_around() {
    if (dlsym(RTLD_DEFAULT, "cuMemAlloc_v2") == nullptr) dlerror();
}

}  // namespace

#define CUGUARD_CALL(name, ...)                                            \
    EXPORT int name(RAW_PARAMETERS) { return note(#name, RAW_ARGUMENTS); } \
    static int anonymous_##name(RAW_PARAMETERS) { return note(#name, RAW_ARGUMENTS); }
#include "tracer/calls/calls.def"

/// A variant from a CUDA that cuguard has not met.
EXPORT int cuMemAlloc_v9(RAW_PARAMETERS) { return note("cuMemAlloc_v9", RAW_ARGUMENTS); }
EXPORT int cuGetProcAddress(const char* name, void** function, int version, uint64_t flags);

EXPORT int cuGetProcAddress_v2(const char* name, void** function, int version, uint64_t flags, int* status) {
    if (name == nullptr || function == nullptr) return 1;
    *function = nullptr;
    int best = -1;
    const auto offer = [&](std::string_view full, int since, auto* exported, auto* anonymous) {
        const bool twin = full.ends_with("_ptsz");
        const int rank = 2 * since + (twin ? 1 : 0);
        if (full.substr(0, full.find('_')) != name || since == 0 || since > version || (twin && flags != 2) ||
            rank < best)
            return;
        if (echo.newest != 0 && since > echo.newest) return;
        best = rank;
        *function = reinterpret_cast<void*>(echo.anonymous != 0 ? anonymous : exported);
    };
#define CUGUARD_CALL(name, api, effect, space, since, ...) offer(#name, since, name, anonymous_##name);
#include "tracer/calls/calls.def"
    offer("cuMemAlloc_v9", 99000, cuMemAlloc_v9, cuMemAlloc_v9);
    offer("cuGetProcAddress", 11030, cuGetProcAddress, cuGetProcAddress);
    offer("cuGetProcAddress_v2", 12000, cuGetProcAddress_v2, cuGetProcAddress_v2);
    if (status != nullptr) *status = *function != nullptr ? 0 : 1;
    return 0;
}

int cuGetProcAddress(const char* name, void** function, int version, uint64_t flags) {
    return cuGetProcAddress_v2(name, function, version, flags, nullptr);
}

EXPORT int cudaGetDriverEntryPointByVersion(const char* name, void** function, int version, uint64_t flags,
                                            int* status) {
    return cuGetProcAddress_v2(name, function, version, flags, status);
}
EXPORT int cudaGetDriverEntryPointByVersion_ptsz(const char* name, void** function, int version, uint64_t flags,
                                                 int* status) {
    return cuGetProcAddress_v2(name, function, version, flags == 0 ? 2 : flags, status);
}
EXPORT int cudaGetDriverEntryPoint(const char* name, void** function, uint64_t flags) {
    return cuGetProcAddress_v2(name, function, 13000, flags, nullptr);
}
EXPORT int cudaGetDriverEntryPoint_ptsz(const char* name, void** function, uint64_t flags) {
    return cuGetProcAddress_v2(name, function, 13000, flags == 0 ? 2 : flags, nullptr);
}

EXPORT void call_back(void (*during)()) { echo.during = during; }
