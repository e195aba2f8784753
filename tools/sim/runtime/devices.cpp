// The runtime's devices, errors, versions and lookups.
#include <cstring>

#include "tools/sim/core/status_text.hpp"
#include "tools/sim/runtime/old_properties.hpp"
#include "tools/sim/runtime/runtime.hpp"

using namespace cuguard::sim;

namespace {

template <class Properties>
CUresult describe(void* out, int device, size_t bytes = sizeof(Properties)) {
    auto& p = *static_cast<Properties*>(memset(out, 0, bytes));
    if (const CUresult status = driver.call_cuDeviceGetName(p.name, sizeof p.name, device)) return status;
    driver.call_cuDeviceGetUuid(&p.uuid, device);
    driver.call_cuDeviceTotalMem(&p.totalGlobalMem, device);
    const auto get = [&]<class Field>(Field& field, int attribute) {
        int value = 0;
        driver.call_cuDeviceGetAttribute(&value, static_cast<CUdevice_attribute>(attribute), device);
        if constexpr (std::is_integral_v<Field>) field = value;
    };
    for (int axis = 0; axis < 3; ++axis) {
        get(p.maxThreadsDim[axis], cudaDevAttrMaxBlockDimX + axis);
        get(p.maxGridSize[axis], cudaDevAttrMaxGridDimX + axis);
    }
    get(p.major, cudaDevAttrComputeCapabilityMajor);
    get(p.minor, cudaDevAttrComputeCapabilityMinor);
    get(p.sharedMemPerBlock, cudaDevAttrMaxSharedMemoryPerBlock);
    get(p.sharedMemPerBlockOptin, cudaDevAttrMaxSharedMemoryPerBlockOptin);
    get(p.sharedMemPerMultiprocessor, cudaDevAttrMaxSharedMemoryPerMultiprocessor);
    get(p.regsPerBlock, cudaDevAttrMaxRegistersPerBlock);
    get(p.regsPerMultiprocessor, cudaDevAttrMaxRegistersPerMultiprocessor);
    get(p.warpSize, cudaDevAttrWarpSize);
    get(p.memPitch, cudaDevAttrMaxPitch);
    get(p.maxThreadsPerBlock, cudaDevAttrMaxThreadsPerBlock);
    get(p.maxThreadsPerMultiProcessor, cudaDevAttrMaxThreadsPerMultiProcessor);
    get(p.maxBlocksPerMultiProcessor, cudaDevAttrMaxBlocksPerMultiprocessor);
    get(p.totalConstMem, cudaDevAttrTotalConstantMemory);
    get(p.textureAlignment, cudaDevAttrTextureAlignment);
    get(p.texturePitchAlignment, cudaDevAttrTexturePitchAlignment);
    get(p.multiProcessorCount, cudaDevAttrMultiProcessorCount);
    get(p.canMapHostMemory, cudaDevAttrCanMapHostMemory);
    get(p.concurrentKernels, cudaDevAttrConcurrentKernels);
    get(p.pciBusID, cudaDevAttrPciBusId);
    get(p.asyncEngineCount, cudaDevAttrAsyncEngineCount);
    get(p.unifiedAddressing, cudaDevAttrUnifiedAddressing);
    get(p.memoryBusWidth, cudaDevAttrGlobalMemoryBusWidth);
    get(p.l2CacheSize, cudaDevAttrL2CacheSize);
    get(p.streamPrioritiesSupported, cudaDevAttrStreamPrioritiesSupported);
    get(p.managedMemory, cudaDevAttrManagedMemory);
    if constexpr (requires { p.clockRate; }) {
        get(p.clockRate, cudaDevAttrClockRate);
        get(p.memoryClockRate, cudaDevAttrMemoryClockRate);
        get(p.computeMode, cudaDevAttrComputeMode);
    }
    return CUDA_SUCCESS;
}

cudaError_t find_entry_point(const char* name, void** function, int version, unsigned long long flags,
                             cudaDriverEntryPointQueryResult* result) {
    return in_runtime([&] {
        if (driver.get_proc_address == nullptr) return CUDA_ERROR_NOT_SUPPORTED;
        // CUDA 11's call has no such argument, so what stands in its place is not a pointer.
        auto* found = release.major >= 12 ? reinterpret_cast<CUdriverProcAddressQueryResult*>(result) : nullptr;
        return driver.get_proc_address(name, function, std::min(version, driver.driver_version), flags, found);
    });
}

unsigned long long per_thread(unsigned long long flags) {
    return flags == cudaEnableDefault ? uint64_t{cudaEnablePerThreadDefaultStream} : flags;
}

}  // namespace

SIM_API cudaError_t cudaPeekAtLastError() {
    // A context's sticky error cannot be cleared.
    const ContextState state = driver.internals != nullptr ? driver.internals->state_of(nullptr) : ContextState{};
    return state.life != 0 && state.status != CUDA_SUCCESS ? static_cast<cudaError_t>(state.status) : last_error;
}

SIM_API cudaError_t cudaGetLastError() {
    const cudaError_t error = cudaPeekAtLastError();
    last_error = cudaSuccess;
    return error;
}

SIM_API const char* cudaGetErrorName(cudaError_t status) { return text_of(status).runtime_name; }
SIM_API const char* cudaGetErrorString(cudaError_t status) { return text_of(status).meaning; }
SIM_API cudaError_t cudaRuntimeGetVersion(int* version) { return put(version, release.cuda); }

SIM_API cudaError_t cudaDriverGetVersion(int* version) {
    driver.start(release);
    return put(version, driver.driver_version);
}

SIM_API cudaError_t cudaGetDeviceCount(int* count) {
    put(count, 0);
    return FORWARD_WITHOUT_CONTEXT(cuDeviceGetCount, count);
}

SIM_API cudaError_t cudaInitDevice(int device, unsigned /*device_flags*/, unsigned /*flags*/) {
    return in_runtime([&] { return driver.open_device(device); });
}

SIM_API cudaError_t cudaSetDevice(int device) {
    return in_runtime([&] { return driver.use_device(device); });
}

SIM_API cudaError_t cudaGetDevice(int* device) {
    return in_runtime([&]() -> int {
        const ContextState state = driver.internals->state_of(nullptr);
        const bool unusable = state.status == CUDA_ERROR_NOT_INITIALIZED || state.status == CUDA_ERROR_DEINITIALIZED;
        return unusable ? static_cast<cudaError_t>(state.status) : put(device, state.device);
    });
}

SIM_API cudaError_t cudaDeviceReset() {
    return FORWARD_WITHOUT_CONTEXT(cuDevicePrimaryCtxReset, driver.internals->state_of(nullptr).device);
}

SIM_API cudaError_t cudaDeviceSynchronize() { return FORWARD(cuCtxSynchronize); }

SIM_API cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
    return FORWARD_WITHOUT_CONTEXT(cuDeviceGetAttribute, value, static_cast<CUdevice_attribute>(attribute), device);
}

SIM_API cudaError_t cudaDeviceGetPCIBusId(char* id, int room, int device) {
    return FORWARD_WITHOUT_CONTEXT(cuDeviceGetPCIBusId, id, room, device);
}

SIM_API cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
    return in_runtime([&] {
        if (properties == nullptr) return CUDA_ERROR_INVALID_VALUE;
        if (release.major >= 13) return describe<cudaDeviceProp>(properties, device);
        if (release.major == 10) return describe<OldProperties<10>>(properties, device);
        return describe<OldProperties<11>>(properties, device, properties_bytes_11);
    });
}

SIM_API cudaError_t cudaGetDeviceProperties_v2(void* properties, int device) {
    if (properties == nullptr) return outcome(cudaErrorInvalidValue);
    return in_runtime([&] { return describe<OldProperties<12>>(properties, device, properties_bytes_12); });
}

SIM_API cudaError_t cudaDeviceCanAccessPeer(int* can, int /*device*/, int /*peer*/) { return put(can, 0); }
SIM_API cudaError_t cudaDeviceGetLimit(size_t* value, cudaLimit /*limit*/) { return put(value, 1024); }

SIM_API cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long flags,
                                            cudaDriverEntryPointQueryResult* result) {
    return find_entry_point(name, function, release.cuda, flags, result);
}

SIM_API cudaError_t cudaGetDriverEntryPoint_ptsz(const char* name, void** function, unsigned long long flags,
                                                 cudaDriverEntryPointQueryResult* result) {
    return find_entry_point(name, function, release.cuda, per_thread(flags), result);
}

SIM_API cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned version,
                                                     unsigned long long flags,
                                                     cudaDriverEntryPointQueryResult* result) {
    return find_entry_point(name, function, static_cast<int>(version), flags, result);
}

SIM_API cudaError_t cudaGetDriverEntryPointByVersion_ptsz(const char* name, void** function, unsigned version,
                                                          unsigned long long flags,
                                                          cudaDriverEntryPointQueryResult* result) {
    return find_entry_point(name, function, static_cast<int>(version), per_thread(flags), result);
}
