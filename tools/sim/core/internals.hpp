// What the driver offers to the other stand-ins alone. Like NVIDIA's own private calls it comes from
// cuGetExportTable, so an interposer does not see it.
#pragma once

#include <cuda.h>

#include <cstdint>

namespace cuguard::sim {

constexpr CUuuid internals_id = {"simulated card"};

struct ContextState {
    CUresult status;  ///< What a call in this context would return before doing anything.
    uint64_t life;    ///< Differs each time a context is made or reset; 0 if there is no live context.
    int device;
    CUcontext context;
};

struct Internals {
    /// Of the current context, if `context` is null.
    ContextState (*state_of)(CUcontext context);
    CUresult (*allocate)(CUdeviceptr* address, size_t bytes);
    CUresult (*release)(CUdeviceptr address);
};

}  // namespace cuguard::sim
