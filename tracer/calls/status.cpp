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

int not_initialised_status(Api api) { return info(api).not_initialised; }

bool means_out_of_memory(Api api, int status) { return info(api).out_of_memory.contains(status); }

bool may_mean_out_of_memory(Api api, int status) {
    return means_out_of_memory(api, status) || info(api).may_be_memory.contains(status);
}

bool is_sticky(int status) {
    // cuda.h says of each but the first that the process must be started again.
    switch (status) {
        case 214:  // ECC_UNCORRECTABLE
        case 226:  // CONTAINED
        case 700:  // ILLEGAL_ADDRESS
        case 702:  // LAUNCH_TIMEOUT
        case 710:  // ASSERT
        case 714:  // HARDWARE_STACK_ERROR
        case 715:  // ILLEGAL_INSTRUCTION
        case 716:  // MISALIGNED_ADDRESS
        case 717:  // INVALID_ADDRESS_SPACE
        case 718:  // INVALID_PC
        case 719:  // LAUNCH_FAILED
        case 721:  // TENSOR_MEMORY_LEAK
        case 810:  // MPS_CLIENT_TERMINATED
        case 911:  // EXTERNAL_DEVICE
            return true;
        default: return false;
    }
}

bool is_start_up_error(int status) {
    using namespace cuda_status;
    return among(status, {stub_library, driver_too_old, device_unavailable, no_device, system_not_ready,
                          driver_mismatch, compat_unsupported, unknown});
}

}  // namespace cuguard
