// How a runtime reaches the driver. libcudart has one link, and each library has one for its private runtime.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <atomic>
#include <mutex>

#include "tools/sim/card.hpp"
#include "tools/sim/core/internals.hpp"
#include "tools/sim/export.hpp"

// The name, the version of its ABI, and the suffix of the symbol that has that ABI.
#define SIM_DRIVER_CALLS(X)                         \
    X(cuInit, 2000, "")                             \
    X(cuDriverGetVersion, 2020, "")                 \
    X(cuGetExportTable, 3000, "")                   \
    X(cuDeviceGetCount, 2000, "")                   \
    X(cuDeviceGetName, 2000, "")                    \
    X(cuDeviceGetUuid, 9020, "")                    \
    X(cuDeviceTotalMem, 3020, "_v2")                \
    X(cuDeviceGetAttribute, 2000, "")               \
    X(cuDeviceGetPCIBusId, 4010, "")                \
    X(cuDevicePrimaryCtxRetain, 7000, "")           \
    X(cuDevicePrimaryCtxReset, 11000, "_v2")        \
    X(cuCtxSetCurrent, 4000, "")                    \
    X(cuCtxSynchronize, 2000, "")                   \
    X(cuMemGetInfo, 3020, "_v2")                    \
    X(cuMemAlloc, 3020, "_v2")                      \
    X(cuMemAllocPitch, 3020, "_v2")                 \
    X(cuMemAllocManaged, 6000, "")                  \
    X(cuMemFree, 3020, "_v2")                       \
    X(cuMemHostAlloc, 2020, "")                     \
    X(cuMemFreeHost, 2000, "")                      \
    X(cuMemHostRegister, 6050, "_v2")               \
    X(cuMemHostUnregister, 4000, "")                \
    X(cuArray3DCreate, 3020, "_v2")                 \
    X(cuArrayDestroy, 2000, "")                     \
    X(cuMipmappedArrayCreate, 5000, "")             \
    X(cuMipmappedArrayDestroy, 5000, "")            \
    X(cuMemAllocAsync, 11020, "")                   \
    X(cuMemAllocFromPoolAsync, 11020, "")           \
    X(cuMemFreeAsync, 11020, "")                    \
    X(cuMemPoolCreate, 11020, "")                   \
    X(cuMemPoolDestroy, 11020, "")                  \
    X(cuMemPoolTrimTo, 11020, "")                   \
    X(cuMemPoolGetAttribute, 11020, "")             \
    X(cuMemPoolSetAttribute, 11020, "")             \
    X(cuDeviceGetDefaultMemPool, 11020, "")         \
    X(cuDeviceGetMemPool, 11020, "")                \
    X(cuDeviceSetMemPool, 11020, "")                \
    X(cuPointerGetAttribute, 4000, "")              \
    X(cuMemcpyAsync, 4000, "")                      \
    X(cuMemsetD8Async, 3020, "")                    \
    X(cuStreamCreate, 2000, "")                     \
    X(cuStreamDestroy, 4000, "_v2")                 \
    X(cuStreamSynchronize, 2000, "")                \
    X(cuStreamQuery, 2000, "")                      \
    X(cuStreamBeginCapture, 10010, "_v2")           \
    X(cuStreamEndCapture, 10000, "")                \
    X(cuStreamGetCaptureInfo, 10010, "")            \
    X(cuThreadExchangeStreamCaptureMode, 10010, "") \
    X(cuEventCreate, 2000, "")                      \
    X(cuEventElapsedTime, 2000, "")                 \
    X(cuLaunchHostFunc, 10000, "")                  \
    X(cuLaunchKernel, 4000, "")

namespace cuguard::sim {

class SIM_CORE DriverLink {
public:
    /// Loads and initialises the driver. As in NVIDIA's runtime, the outcome of the first attempt is final.
    CUresult start(const Release& caller);
    /// Starts, and gives this thread the primary context of its device unless it has a live context.
    CUresult bind(const Release& caller);
    /// Brings up the primary context of `device`, unless it is live.
    CUresult open_device(int device);
    /// Also makes it current.
    CUresult use_device(int device);

    // The members are spelled call_NAME because cuda.h redefines the plain names.
#define X(name, version, suffix) PFN_##name##_v##version call_##name = nullptr;
    SIM_DRIVER_CALLS(X)
#undef X
    PFN_cuGetProcAddress_v12000 get_proc_address = nullptr;
    const Internals* internals = nullptr;
    int driver_version = 0;

private:
    CUresult load(const Release& caller);

    std::once_flag started_;
    CUresult start_status_ = CUDA_SUCCESS;
    std::mutex retaining_;
    std::atomic<CUcontext> primary_[max_gpus] = {};
};

}  // namespace cuguard::sim
