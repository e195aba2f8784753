// NCCL's communicators. Each costs memory on the current device; ranks do not meet.
#include <nccl.h>

#include "tools/sim/core/handles.hpp"

using namespace cuguard::sim;

constexpr HandleKind kind = {Library::nccl, ncclInvalidArgument, ncclUnhandledCudaError, ncclUnhandledCudaError,
                             ncclUnhandledCudaError};

SIM_API ncclResult_t ncclCommInitRank(ncclComm_t* comm, int, ncclUniqueId, int) {
    return create<ncclResult_t>(kind, comm);
}

SIM_API ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int, ncclUniqueId, int, ncclConfig_t*) {
    return create<ncclResult_t>(kind, comm);
}

SIM_API ncclResult_t ncclCommInitRankScalable(ncclComm_t* comm, int, int, int, ncclUniqueId*, ncclConfig_t*) {
    return create<ncclResult_t>(kind, comm);
}

SIM_API ncclResult_t ncclCommSplit(ncclComm_t, int, int, ncclComm_t* comm, ncclConfig_t*) {
    return create<ncclResult_t>(kind, comm);
}

SIM_API ncclResult_t ncclCommShrink(ncclComm_t, int*, int, ncclComm_t* comm, ncclConfig_t*, int) {
    return create<ncclResult_t>(kind, comm);
}

SIM_API ncclResult_t ncclCommInitAll(ncclComm_t* comms, int count, const int* /*devices*/) {
    for (int made = 0; made < count; ++made) {
        if (const auto status = create<ncclResult_t>(kind, comms + made)) {
            while (made > 0) ncclCommDestroy(comms[--made]);
            return status;
        }
    }
    return ncclSuccess;
}

SIM_API ncclResult_t ncclCommDestroy(ncclComm_t comm) { return destroy<ncclResult_t>(kind, comm); }
SIM_API ncclResult_t ncclCommAbort(ncclComm_t comm) { return destroy<ncclResult_t>(kind, comm); }

SIM_API ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
    *id = {};
    return ncclSuccess;
}

SIM_API ncclResult_t ncclCommGetAsyncError(ncclComm_t /*comm*/, ncclResult_t* error) { return *error = ncclSuccess; }

SIM_API ncclResult_t ncclGetVersion(int* version) {
    *version = NCCL_VERSION_CODE;
    return ncclSuccess;
}
