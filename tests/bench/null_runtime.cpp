// A libcudart that reaches the driver as NVIDIA's does, so that each call passes through two hooks.
#include "tests/bench/lookup.hpp"

extern "C" [[gnu::visibility("default")]] int cudaMalloc(CUdeviceptr* address, size_t bytes) {
    static const auto allocate = reinterpret_cast<Allocate>(by_proc_address("cuMemAlloc"));
    return allocate(address, bytes);
}

extern "C" [[gnu::visibility("default")]] int cudaFree(CUdeviceptr address) {
    static const auto release = reinterpret_cast<Free>(by_proc_address("cuMemFree"));
    return release(address);
}
