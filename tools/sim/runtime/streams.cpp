// The runtime's streams, events, captures and launches.
#include <cstring>

#include "tools/sim/runtime/runtime.hpp"

using namespace cuguard::sim;

namespace {

/// What `kernel<<<...>>>` hands from the caller to the kernel's host stub.
struct Launch {
    dim3 grid;
    dim3 block;
    size_t shared_bytes;
    cudaStream_t stream;
};

thread_local Launch pending;

cudaError_t launch(cudaStream_t stream) {
    return FORWARD(cuLaunchKernel, nullptr, 1, 1, 1, 1, 1, 1, 0, stream, nullptr, nullptr);
}

}  // namespace

SIM_API cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
    return FORWARD(cuStreamCreate, stream, flags);
}
SIM_API cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, 0); }
SIM_API cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int) {
    return cudaStreamCreateWithFlags(stream, flags);
}
SIM_API cudaError_t cudaStreamDestroy(cudaStream_t stream) { return FORWARD(cuStreamDestroy, stream); }
SIM_API cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return FORWARD(cuStreamSynchronize, stream); }
SIM_API cudaError_t cudaStreamQuery(cudaStream_t stream) { return FORWARD(cuStreamQuery, stream); }
SIM_API cudaError_t cudaStreamGetPriority(cudaStream_t /*stream*/, int* priority) { return put(priority, 0); }

SIM_API cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
    if (least != nullptr) *least = 0;
    if (greatest != nullptr) *greatest = -1;
    return cudaSuccess;
}

SIM_API cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
    return FORWARD(cuStreamBeginCapture, stream, static_cast<CUstreamCaptureMode>(mode));
}

SIM_API cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
    return FORWARD(cuStreamEndCapture, stream, graph);
}

SIM_API cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                             unsigned long long* id, cudaGraph_t*, const cudaGraphNode_t**,
                                             const cudaGraphEdgeData**, size_t*) {
    // Only these three arguments are the same in every release.
    return FORWARD(cuStreamGetCaptureInfo, stream, reinterpret_cast<CUstreamCaptureStatus*>(status),
                   reinterpret_cast<cuuint64_t*>(id));
}

SIM_API cudaError_t cudaStreamGetCaptureInfo_v2(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                                unsigned long long* id) {
    return cudaStreamGetCaptureInfo(stream, status, id);
}

SIM_API cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
    return cudaStreamGetCaptureInfo(stream, status);
}

SIM_API cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
    return FORWARD_WITHOUT_CONTEXT(cuThreadExchangeStreamCaptureMode, reinterpret_cast<CUstreamCaptureMode*>(mode));
}

SIM_API cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
    return FORWARD(cuEventCreate, event, flags);
}
SIM_API cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }

SIM_API cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
    return FORWARD(cuEventElapsedTime, milliseconds, start, end);
}

SIM_API cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
    return FORWARD(cuLaunchHostFunc, stream, function, data);
}

SIM_API cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback, void* data, unsigned) {
    const cudaError_t status = cudaStreamQuery(stream);
    if (status == cudaSuccess) callback(stream, status, data);
    return status;
}

SIM_API cudaError_t cudaLaunchKernel(const void*, dim3, dim3, void**, size_t, cudaStream_t stream) {
    return launch(stream);
}
SIM_API cudaError_t __cudaLaunchKernel(cudaKernel_t, dim3, dim3, void**, size_t, cudaStream_t stream) {
    return launch(stream);
}

SIM_API cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void*, void**) {
    return config != nullptr ? launch(config->stream) : outcome(cudaErrorInvalidValue);
}

SIM_API unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream) {
    pending = {grid, block, shared_bytes, stream};
    return 0;
}

SIM_API cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, cudaStream_t* stream) {
    *grid = pending.grid;
    *block = pending.block;
    *shared_bytes = pending.shared_bytes;
    return put(stream, pending.stream);
}

SIM_API void** __cudaRegisterFatBinary(void* /*image*/) {
    static void* module;
    return &module;
}

SIM_API cudaError_t cudaGetFuncBySymbol(cudaFunction_t* function, const void* symbol) {
    return put(function, static_cast<cudaFunction_t>(const_cast<void*>(symbol)));
}

SIM_API cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* /*function*/) {
    if (attributes == nullptr) return outcome(cudaErrorInvalidValue);
    memset(attributes, 0, offsetof(cudaFuncAttributes, clusterDimMustBeSet));  // As far as every release goes.
    attributes->maxThreadsPerBlock = 1024;
    attributes->numRegs = 32;
    attributes->ptxVersion = attributes->binaryVersion = 60;
    return cudaSuccess;
}

SIM_API cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void*, int, size_t) {
    return put(blocks, 2);
}

SIM_API cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int, size_t,
                                                                           unsigned) {
    return put(blocks, 2);
}
