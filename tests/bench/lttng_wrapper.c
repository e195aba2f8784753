// Forwards the two calls, with a tracepoint that holds what cuguard records of them.
#define _GNU_SOURCE
#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include <dlfcn.h>

#include "tests/bench/lttng_events.h"

static int (*allocate)(uint64_t*, uint64_t);
static int (*release)(uint64_t);

__attribute__((constructor)) static void find_driver(void) {
    allocate = dlsym(RTLD_NEXT, "cuMemAlloc_v2");
    release = dlsym(RTLD_NEXT, "cuMemFree_v2");
}

int cuMemAlloc_v2(uint64_t* address, uint64_t bytes) {
    const int status = allocate(address, bytes);
    lttng_ust_tracepoint(bench, allocate, *address, bytes, status);
    return status;
}

int cuMemFree_v2(uint64_t address) {
    const int status = release(address);
    lttng_ust_tracepoint(bench, release, address, status);
    return status;
}
