// cuBLASLt's handles, version and choice of algorithm.
#include <cublasLt.h>

#include "tools/sim/core/handles.hpp"

using namespace cuguard::sim;

constexpr HandleKind kind = {Library::cublaslt, CUBLAS_STATUS_NOT_INITIALIZED, CUBLAS_STATUS_NOT_INITIALIZED,
                             CUBLAS_STATUS_ALLOC_FAILED, CUBLAS_STATUS_INTERNAL_ERROR};

SIM_API cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return create<cublasStatus_t>(kind, handle); }
SIM_API cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy<cublasStatus_t>(kind, handle); }
SIM_API size_t cublasLtGetVersion() { return release.major * 10000 + release.minor() * 100; }
SIM_API size_t cublasLtGetCudartVersion() { return release.cuda; }

SIM_API cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t,
                                                      cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                                      cublasLtMatrixLayout_t, cublasLtMatmulPreference_t, int /*room*/,
                                                      cublasLtMatmulHeuristicResult_t results[], int* count) {
    results[0] = {};
    *count = 1;
    return CUBLAS_STATUS_SUCCESS;
}
