// What the parts of the stand-in libcudart share.
#pragma once

#include <cuda_runtime_api.h>

#include "tools/sim/core/driver_link.hpp"
#include "tools/sim/export.hpp"

namespace cuguard::sim {

// Each copy of the runtime in a process has its own.
inline constinit DriverLink driver;
inline constinit thread_local cudaError_t last_error = cudaSuccess;

/// Converts a status, which the driver and the runtime number alike, and notes a failure for cudaGetLastError.
inline cudaError_t outcome(int status) {
    if (status != 0) last_error = static_cast<cudaError_t>(status);
    return static_cast<cudaError_t>(status);
}

template <class Out, class Value>
cudaError_t put(Out* out, Value value) {
    if (out == nullptr) return outcome(cudaErrorInvalidValue);
    *out = static_cast<Out>(value);
    return cudaSuccess;
}

/// Runs `body` once the driver is initialised.
template <class Body>
cudaError_t in_runtime(Body body) {
    const CUresult status = driver.start(release);
    return status != CUDA_SUCCESS ? outcome(status) : outcome(body());
}

/// Runs `body` once this thread has a context too.
template <class Body>
cudaError_t in_context(Body body) {
    const CUresult status = driver.bind(release);
    return status != CUDA_SUCCESS ? outcome(status) : outcome(body());
}

inline CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }
inline CUdeviceptr* address_at(void** pointer) { return reinterpret_cast<CUdeviceptr*>(pointer); }

}  // namespace cuguard::sim

/// The body of a call that is just the driver's.
#define FORWARD(name, ...) in_context([&] { return driver.call_##name(__VA_ARGS__); })
#define FORWARD_WITHOUT_CONTEXT(name, ...) in_runtime([&] { return driver.call_##name(__VA_ARGS__); })
