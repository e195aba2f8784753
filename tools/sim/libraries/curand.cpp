// cuRAND's generators and version.
#include <curand.h>

#include "tools/sim/core/handles.hpp"

using namespace cuguard::sim;

constexpr HandleKind kind = {Library::curand, CURAND_STATUS_NOT_INITIALIZED, CURAND_STATUS_INITIALIZATION_FAILED,
                             CURAND_STATUS_ALLOCATION_FAILED, CURAND_STATUS_INTERNAL_ERROR};

SIM_API curandStatus_t curandCreateGenerator(curandGenerator_t* generator, curandRngType_t /*type*/) {
    return create<curandStatus_t>(kind, generator);
}

SIM_API curandStatus_t curandDestroyGenerator(curandGenerator_t generator) {
    return destroy<curandStatus_t>(kind, generator);
}

SIM_API curandStatus_t curandGetVersion(int* version) {
    *version = release.major * 1000 + release.minor() * 100;
    return CURAND_STATUS_SUCCESS;
}
