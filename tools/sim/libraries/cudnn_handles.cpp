// cuDNN's handles and version: in the library itself for 7, and in a sub-library for 8 and 9.
#include <cstdio>

#include "tools/sim/core/board.hpp"
#include "tools/sim/core/handles.hpp"
#include "tools/sim/libraries/cudnn.hpp"

using namespace cuguard::sim;

namespace {

thread_local int last_failure;

HandleKind kind() {
    return {Library::cudnn, cudnn_bad_param.number(), cudnn_not_initialized.number(), cudnn_internal_error.number(),
            cudnn_internal_error.number()};
}

Version version() {
    if (card().cudnn_version.major == release.major) return card().cudnn_version;
    if (release.major == 7) return {7, 6, 5};
    if (release.major == 8) return {8, 9, 7};
    // 9.10 is the last that supports cards below 7.5.
    return card().compute_capability < Version{7, 5} ? Version{9, 10, 2} : Version{9, 28, 1};
}

}  // namespace

SIM_API cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
    if (handle != nullptr) *handle = nullptr;
    const auto status = create<cudnnStatus_t>(kind(), handle);
    if (status != CUDNN_STATUS_SUCCESS) last_failure = status;
    return status;
}

SIM_API cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
    return handle != nullptr ? destroy<cudnnStatus_t>(kind(), handle) : CUDNN_STATUS_SUCCESS;
}

SIM_API size_t cudnnGetVersion() {
    return version().major * (release.major < 9 ? 1000 : 10000) + version().minor * 100 + version().patch;
}

SIM_API cudnnStatus_t cudnnGetProperty(libraryPropertyType type, int* value) {
    *value = type == MAJOR_VERSION ? version().major : type == MINOR_VERSION ? version().minor : version().patch;
    return CUDNN_STATUS_SUCCESS;
}

SIM_API size_t cudnnGetCudartVersion() { return release.cuda; }
SIM_API size_t cudnnGetMaxDeviceVersion() { return release.major < 9 ? 900 : 1200; }

/// Reading the message clears it.
SIM_API void cudnnGetLastErrorString(char* message, size_t room) {
    if (room > 0) *message = 0;
    if (last_failure != 0) snprintf(message, room, "simulated card: cudnnCreate failed with status %d", last_failure);
    last_failure = 0;
}
