// cuFFT's plans, which cost the same whatever their size, and its version.
#include <cufft.h>

#include "tools/sim/core/handles.hpp"

using namespace cuguard::sim;

constexpr HandleKind kind = {Library::cufft, CUFFT_INVALID_PLAN, CUFFT_INTERNAL_ERROR, CUFFT_ALLOC_FAILED,
                             CUFFT_INTERNAL_ERROR};

SIM_API cufftResult cufftCreate(cufftHandle* plan) { return create<cufftResult>(kind, plan); }
SIM_API cufftResult cufftDestroy(cufftHandle plan) { return destroy<cufftResult>(kind, plan); }
SIM_API cufftResult cufftPlan1d(cufftHandle* plan, int, cufftType, int) { return cufftCreate(plan); }
SIM_API cufftResult cufftPlan2d(cufftHandle* plan, int, int, cufftType) { return cufftCreate(plan); }
SIM_API cufftResult cufftPlan3d(cufftHandle* plan, int, int, int, cufftType) { return cufftCreate(plan); }

SIM_API cufftResult cufftPlanMany(cufftHandle* plan, int, int*, int*, int, int, int*, int, int, cufftType, int) {
    return cufftCreate(plan);
}

SIM_API cufftResult cufftGetProperty(libraryPropertyType type, int* value) {
    *value = release.property(type);
    return CUFFT_SUCCESS;
}

SIM_API cufftResult cufftGetVersion(int* version) {
    *version = release.major * 1000 + release.minor() * 100;
    return CUFFT_SUCCESS;
}
