// What the parts of the stand-in cuDNN share.
#pragma once

#include <cudnn.h>

#include "tools/sim/export.hpp"

namespace cuguard::sim {

/// A status that version 9 renumbered.
struct CudnnStatus {
    int before_9;
    int since_9;
    const char* name;

    int number() const { return release.major < 9 ? before_9 : since_9; }
};

constexpr CudnnStatus cudnn_not_initialized = {1, 1001, "CUDNN_STATUS_NOT_INITIALIZED"};
constexpr CudnnStatus cudnn_bad_param = {3, 2000, "CUDNN_STATUS_BAD_PARAM"};
constexpr CudnnStatus cudnn_internal_error = {4, 4000, "CUDNN_STATUS_INTERNAL_ERROR"};

/// Loads the sub-library that convolutions need, in the releases that have one. Aborts if it is missing.
void load_convolutions();

}  // namespace cuguard::sim
