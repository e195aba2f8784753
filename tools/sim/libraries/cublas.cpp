// cuBLAS's handles and version.
#include <cublas_v2.h>

#include "tools/sim/core/handles.hpp"

using namespace cuguard::sim;

constexpr HandleKind kind = {Library::cublas, CUBLAS_STATUS_NOT_INITIALIZED, CUBLAS_STATUS_NOT_INITIALIZED,
                             CUBLAS_STATUS_ALLOC_FAILED, CUBLAS_STATUS_INTERNAL_ERROR};

SIM_API cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) { return create<cublasStatus_t>(kind, handle); }
SIM_API cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) { return destroy<cublasStatus_t>(kind, handle); }

SIM_API cublasStatus_t cublasGetProperty(libraryPropertyType type, int* value) {
    *value = release.property(type);
    return CUBLAS_STATUS_SUCCESS;
}

SIM_API cublasStatus_t cublasGetVersion_v2(cublasHandle_t /*handle*/, int* version) {
    *version = release.major * 10000 + release.minor() * 100;
    return CUBLAS_STATUS_SUCCESS;
}

SIM_API cublasStatus_t cublasGetMathMode(cublasHandle_t /*handle*/, cublasMath_t* mode) {
    *mode = CUBLAS_DEFAULT_MATH;
    return CUBLAS_STATUS_SUCCESS;
}

SIM_API cublasStatus_t cublasGetPointerMode_v2(cublasHandle_t /*handle*/, cublasPointerMode_t* mode) {
    *mode = CUBLAS_POINTER_MODE_HOST;
    return CUBLAS_STATUS_SUCCESS;
}

SIM_API const char* cublasGetStatusName(cublasStatus_t status) {
    switch (status) {
        case CUBLAS_STATUS_SUCCESS: return "CUBLAS_STATUS_SUCCESS";
        case CUBLAS_STATUS_NOT_INITIALIZED: return "CUBLAS_STATUS_NOT_INITIALIZED";
        case CUBLAS_STATUS_ALLOC_FAILED: return "CUBLAS_STATUS_ALLOC_FAILED";
        case CUBLAS_STATUS_ARCH_MISMATCH: return "CUBLAS_STATUS_ARCH_MISMATCH";
        default: return "CUBLAS_STATUS_INTERNAL_ERROR";
    }
}

SIM_API const char* cublasGetStatusString(cublasStatus_t status) { return cublasGetStatusName(status); }
