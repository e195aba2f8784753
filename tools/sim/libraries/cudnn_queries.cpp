// cuDNN's answers to a framework that plans a convolution: there is one way to do it, which needs no workspace.
#include <cstdint>
#include <cstring>

#include "tools/sim/libraries/cudnn.hpp"

using namespace cuguard::sim;

// cuDNN 7 is a single library. The dispatcher of the later ones replaces this.
__attribute__((weak)) void cuguard::sim::load_convolutions() {}

namespace {

constexpr CudnnStatus statuses[] = {
    {0, 0, "CUDNN_STATUS_SUCCESS"},
    cudnn_not_initialized,
    cudnn_bad_param,
    cudnn_internal_error,
    {2, -1, "CUDNN_STATUS_ALLOC_FAILED"},
    {-1, 4003, "CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED"},
    {-1, 4004, "CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"},
    {6, -1, "CUDNN_STATUS_ARCH_MISMATCH"},
    {-1, 3007, "CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH"},
    {8, 5000, "CUDNN_STATUS_EXECUTION_FAILED"},
    {9, 3000, "CUDNN_STATUS_NOT_SUPPORTED"},
    {14, -1, "CUDNN_STATUS_VERSION_MISMATCH"},
    {-1, 1002, "CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH"},
    {-1, 1008, "CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED"},
};

template <class Result>
cudnnStatus_t one_algorithm(int* count, Result* results) {
    load_convolutions();
    *results = {.time = 1, .determinism = CUDNN_DETERMINISTIC};
    *count = 1;
    return CUDNN_STATUS_SUCCESS;
}

bool is_empty_list(cudnnBackendAttributeName_t name) {
    return name == CUDNN_ATTR_ENGINE_KNOB_INFO || name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE ||
           name == CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE || name == CUDNN_ATTR_ENGINE_LAYOUT_INFO ||
           name == CUDNN_ATTR_ENGINECFG_KNOB_CHOICES || name == CUDNN_ATTR_ENGINECFG_INTERMEDIATE_INFO;
}

using Handle = cudnnHandle_t;
using Tensor = cudnnTensorDescriptor_t;
using Filter = cudnnFilterDescriptor_t;
using Convolution = cudnnConvolutionDescriptor_t;

}  // namespace

SIM_API const char* cudnnGetErrorString(cudnnStatus_t status) {
    for (const CudnnStatus& known : statuses) {
        if (known.number() == status) return known.name;
    }
    return "CUDNN_UNKNOWN_STATUS";
}

SIM_API cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, cudnnBackendDescriptor_t* out) {
    static char descriptor;
    if (type == CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR) load_convolutions();
    *out = &descriptor;
    return CUDNN_STATUS_SUCCESS;
}

SIM_API cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t, cudnnBackendAttributeName_t name,
                                               cudnnBackendAttributeType_t type, int64_t room, int64_t* count,
                                               void* values) {
    if (count != nullptr) *count = is_empty_list(name) ? 0 : 1;
    if (values == nullptr || room < 1) return CUDNN_STATUS_SUCCESS;
    if (type == CUDNN_TYPE_INT64)
        *static_cast<int64_t*>(values) = name == CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT;
    if (type == CUDNN_TYPE_CHAR) *static_cast<char*>(values) = '\0';
    return CUDNN_STATUS_SUCCESS;
}

SIM_API cudnnStatus_t cudnnGetConvolutionMathType(Convolution, cudnnMathType_t* type) {
    *type = CUDNN_DEFAULT_MATH;
    return CUDNN_STATUS_SUCCESS;
}

// The three ways to ask for the algorithms of one pass, whose inputs have the types A and B and its output C.
#define ALGORITHM_QUERIES(Pass, Result, A, B, C)                                                                       \
    SIM_API cudnnStatus_t cudnnGetConvolution##Pass##Algorithm_v7(Handle, A, B, Convolution, C, int, int* count,       \
                                                                  Result* results) {                                   \
        return one_algorithm(count, results);                                                                          \
    }                                                                                                                  \
    SIM_API cudnnStatus_t cudnnFindConvolution##Pass##Algorithm(Handle, A, B, Convolution, C, int, int* count,         \
                                                                Result* results) {                                     \
        return one_algorithm(count, results);                                                                          \
    }                                                                                                                  \
    SIM_API cudnnStatus_t cudnnFindConvolution##Pass##AlgorithmEx(Handle, A, const void*, B, const void*, Convolution, \
                                                                  C, void*, int, int* count, Result* results, void*,   \
                                                                  size_t) {                                            \
        return one_algorithm(count, results);                                                                          \
    }

ALGORITHM_QUERIES(Forward, cudnnConvolutionFwdAlgoPerf_t, Tensor, Filter, Tensor)
ALGORITHM_QUERIES(BackwardData, cudnnConvolutionBwdDataAlgoPerf_t, Filter, Tensor, Tensor)
ALGORITHM_QUERIES(BackwardFilter, cudnnConvolutionBwdFilterAlgoPerf_t, Tensor, Tensor, Filter)

// cuDNN 7 could also be asked for just the best algorithm.
#define BEST_ALGORITHM(Pass)                                                                                          \
    SIM_API cudnnStatus_t cudnnGetConvolution##Pass##Algorithm(Handle, void*, void*, Convolution, void*, int, size_t, \
                                                               int* algorithm) {                                      \
        *algorithm = 0;                                                                                               \
        return CUDNN_STATUS_SUCCESS;                                                                                  \
    }

BEST_ALGORITHM(Forward)
BEST_ALGORITHM(BackwardData)
BEST_ALGORITHM(BackwardFilter)
