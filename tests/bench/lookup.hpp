// The two ways in which programs find a driver function at run time.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

inline void* by_dlsym(const char* name) { return dlsym(dlopen("libcuda.so.1", RTLD_NOW), name); }

inline void* by_proc_address(const char* name) {
    void* function = nullptr;
    reinterpret_cast<decltype(&cuGetProcAddress_v2)>(by_dlsym("cuGetProcAddress_v2"))(name, &function, 12000, 0,
                                                                                      nullptr);
    return function;
}

using Allocate = decltype(&cuMemAlloc_v2);
using Free = decltype(&cuMemFree_v2);
