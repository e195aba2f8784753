#include "tracer/calls/status.hpp"

#include <initializer_list>

namespace cuguard {
namespace {

struct StatusName {
    Api api;
    int status;
    char name[64];
};

constexpr StatusName status_names[] = {
#include "status_names.inc"
    // cuDNN 9 numbers its errors from 1001. These are the codes of cuDNN 7 and 8.
    {Api::cudnn, 1, "CUDNN_STATUS_NOT_INITIALIZED"},
    {Api::cudnn, 2, "CUDNN_STATUS_ALLOC_FAILED"},
    {Api::cudnn, 3, "CUDNN_STATUS_BAD_PARAM"},
    {Api::cudnn, 4, "CUDNN_STATUS_INTERNAL_ERROR"},
    {Api::cudnn, 5, "CUDNN_STATUS_INVALID_VALUE"},
    {Api::cudnn, 6, "CUDNN_STATUS_ARCH_MISMATCH"},
    {Api::cudnn, 7, "CUDNN_STATUS_MAPPING_ERROR"},
    {Api::cudnn, 8, "CUDNN_STATUS_EXECUTION_FAILED"},
    {Api::cudnn, 9, "CUDNN_STATUS_NOT_SUPPORTED"},
    {Api::cudnn, 10, "CUDNN_STATUS_LICENSE_ERROR"},
    {Api::cudnn, 11, "CUDNN_STATUS_RUNTIME_PREREQUISITE_MISSING"},
    {Api::cudnn, 12, "CUDNN_STATUS_RUNTIME_IN_PROGRESS"},
    {Api::cudnn, 13, "CUDNN_STATUS_RUNTIME_FP_OVERFLOW"},
    {Api::cudnn, 14, "CUDNN_STATUS_VERSION_MISMATCH"},
};

bool among(int status, std::initializer_list<int> codes) { return std::ranges::count(codes, status) > 0; }

}  // namespace

std::string status_name(Api api, int status) {
    if (api == Api::cublaslt) api = Api::cublas;
    for (const StatusName& row : status_names) {
        if (row.api == api && row.status == status) return row.name;
    }
    return "status " + std::to_string(status);
}

int not_initialised_status(Api api) {
    switch (api) {
        case Api::driver:
        case Api::runtime: return cuda_status::not_initialised;
        case Api::cudnn: return 1001;
        case Api::cufft: return 7;
        case Api::curand: return 101;
        default: return 1;
    }
}

bool means_out_of_memory(Api api, int status) {
    switch (api) {
        case Api::cudnn: return among(status, {2, 4004});
        case Api::cublas:
        case Api::cublaslt: return status == 3;
        case Api::curand: return status == 102;
        case Api::nccl: return false;
        default: return status == 2;
    }
}

bool may_mean_out_of_memory(Api api, int status) {
    if (means_out_of_memory(api, status)) return true;
    switch (api) {
        case Api::cudnn: return among(status, {1, 4, 1001, 4000, 5001, 5002, 5003});
        case Api::cublas:
        case Api::cublaslt: return among(status, {1, 14});
        case Api::cusolver:
        case Api::cusparse: return among(status, {1, 7});
        case Api::cufft: return among(status, {5, 7});
        case Api::curand: return among(status, {203, 999});
        case Api::nccl: return status == 1;
        default: return false;
    }
}

bool is_sticky(int status) {
    return among(status, {214, 226, 700, 702, 710, 721, 810, 911}) || (status >= 714 && status <= 719);
}

bool is_start_up_error(int status) {
    using namespace cuda_status;
    return among(status, {stub_library, driver_too_old, device_unavailable, no_device, system_not_ready,
                          driver_mismatch, compat_unsupported, unknown});
}

}  // namespace cuguard
