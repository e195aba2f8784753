// cuSPARSE's handles and version.
#include <cusparse.h>

#include "tools/sim/core/handles.hpp"

using namespace cuguard::sim;

constexpr HandleKind kind = {Library::cusparse, CUSPARSE_STATUS_INVALID_VALUE, CUSPARSE_STATUS_NOT_INITIALIZED,
                             CUSPARSE_STATUS_ALLOC_FAILED, CUSPARSE_STATUS_INTERNAL_ERROR};

SIM_API cusparseStatus_t cusparseCreate(cusparseHandle_t* handle) { return create<cusparseStatus_t>(kind, handle); }
SIM_API cusparseStatus_t cusparseDestroy(cusparseHandle_t handle) { return destroy<cusparseStatus_t>(kind, handle); }

SIM_API cusparseStatus_t cusparseGetProperty(libraryPropertyType type, int* value) {
    *value = release.property(type);
    return CUSPARSE_STATUS_SUCCESS;
}

SIM_API cusparseStatus_t cusparseGetVersion(cusparseHandle_t /*handle*/, int* version) {
    *version = release.major * 1000 + release.minor() * 100;
    return CUSPARSE_STATUS_SUCCESS;
}
