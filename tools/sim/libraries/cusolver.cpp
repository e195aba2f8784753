// cuSOLVER's handles. Each holds a cuBLAS handle, made through the dynamic symbol, so creates nest.
#include <cublas_v2.h>
#include <cusolverDn.h>

#include "tools/sim/core/handles.hpp"

using namespace cuguard::sim;

struct cusolverDnContext {
    uintptr_t own;
    cublasHandle_t blas;
};

constexpr HandleKind kind = {Library::cusolver, CUSOLVER_STATUS_INVALID_VALUE, CUSOLVER_STATUS_NOT_INITIALIZED,
                             CUSOLVER_STATUS_INTERNAL_ERROR, CUSOLVER_STATUS_INTERNAL_ERROR};

SIM_API cusolverStatus_t cusolverDnCreate(cusolverDnHandle_t* handle) {
    if (handle == nullptr) return CUSOLVER_STATUS_INVALID_VALUE;
    cusolverDnContext made{};
    if (const auto status = create<cusolverStatus_t>(kind, &made.own)) return status;
    if (cublasCreate_v2(&made.blas) != CUBLAS_STATUS_SUCCESS) {
        destroy_handle(kind, made.own);
        return CUSOLVER_STATUS_INTERNAL_ERROR;
    }
    *handle = new cusolverDnContext(made);
    return CUSOLVER_STATUS_SUCCESS;
}

SIM_API cusolverStatus_t cusolverDnDestroy(cusolverDnHandle_t handle) {
    if (handle == nullptr) return CUSOLVER_STATUS_NOT_INITIALIZED;
    const cusolverDnContext made = *handle;
    delete handle;
    cublasDestroy_v2(made.blas);
    return destroy<cusolverStatus_t>(kind, made.own);
}

SIM_API cusolverStatus_t cusolverSpCreate(void** handle) { return create<cusolverStatus_t>(kind, handle); }
SIM_API cusolverStatus_t cusolverSpDestroy(void* handle) { return destroy<cusolverStatus_t>(kind, handle); }

SIM_API cusolverStatus_t cusolverGetProperty(libraryPropertyType type, int* value) {
    *value = release.property(type);
    return CUSOLVER_STATUS_SUCCESS;
}

SIM_API cusolverStatus_t cusolverGetVersion(int* version) {
    *version = release.major * 1000 + release.minor() * 100;
    return CUSOLVER_STATUS_SUCCESS;
}
