// A libcuda.so.1 that does as little as a tracer can tell from a driver, so that what is measured is the tracer.
#include <cuda.h>

#include <atomic>
#include <string_view>

#define EXPORT extern "C" [[gnu::visibility("default")]] CUresult

namespace {

constexpr size_t card_bytes = size_t{80} << 30;
std::atomic<CUdeviceptr> regions = 0x7000'0000'0000;

[[gnu::tls_model("initial-exec")]] thread_local CUdeviceptr fresh;
[[gnu::tls_model("initial-exec")]] thread_local CUdeviceptr freed;

CUresult put(auto* out, auto value) {
    *out = value;
    return CUDA_SUCCESS;
}

}  // namespace

EXPORT cuInit(unsigned /*flags*/) { return CUDA_SUCCESS; }
EXPORT cuCtxGetCurrent(CUcontext* context) { return put(context, reinterpret_cast<CUcontext>(0x1000)); }
EXPORT cuCtxGetDevice(CUdevice* device) { return put(device, 0); }
EXPORT cuDeviceTotalMem_v2(size_t* bytes, CUdevice /*device*/) { return put(bytes, card_bytes); }

/// Like a real one, it gives out again the address that was just freed.
EXPORT cuMemAlloc_v2(CUdeviceptr* address, size_t /*bytes*/) {
    if (freed == 0 && fresh == 0) fresh = regions += CUdeviceptr{1} << 38;
    *address = freed != 0 ? freed : fresh += 1 << 20;
    freed = 0;
    return CUDA_SUCCESS;
}

EXPORT cuMemFree_v2(CUdeviceptr address) { return put(&freed, address); }

EXPORT cuLaunchKernel(CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, CUstream,
                      void**, void**) {
    return CUDA_SUCCESS;
}

EXPORT cuGetProcAddress_v2(const char* name, void** function, int, cuuint64_t, CUdriverProcAddressQueryResult*) {
    const std::string_view wanted = name;
    *function = wanted == "cuMemAlloc"       ? reinterpret_cast<void*>(cuMemAlloc_v2)
                : wanted == "cuMemFree"      ? reinterpret_cast<void*>(cuMemFree_v2)
                : wanted == "cuLaunchKernel" ? reinterpret_cast<void*>(cuLaunchKernel)
                                             : nullptr;
    return *function != nullptr ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}
