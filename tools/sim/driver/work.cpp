// Copies, fills and host functions, which really happen, and modules and kernels, which do nothing.
#include <algorithm>
#include <cstring>

#include "tools/sim/driver/driver.hpp"

using namespace cuguard::sim;

namespace {

/// Runs `work` outside the driver's mutex, unless the stream refuses it or only records it.
template <class Work>
CUresult perform(CUstream stream, Work work) {
    bool recorded = false;
    const CUresult status = on_stream(stream, [&](Context&) { return put(&recorded, is_capturing(stream)); });
    if (status == CUDA_SUCCESS && !recorded) work();
    return status;
}

CUresult copy(void* to, const void* from, size_t bytes, CUstream stream = nullptr) {
    if (bytes > 0 && (to == nullptr || from == nullptr)) return CUDA_ERROR_INVALID_VALUE;
    return perform(stream, [&] { memmove(to, from, bytes); });
}

template <class Value>
CUresult fill(CUdeviceptr address, Value value, size_t count, CUstream stream = nullptr) {
    if (count > 0 && address == 0) return CUDA_ERROR_INVALID_VALUE;
    return perform(stream, [&] {
        // Writing only what differs keeps a card full of zeros from taking the host's memory.
        for (Value& element : std::span(static_cast<Value*>(pointer_to(address)), count)) {
            if (element != value) element = value;
        }
    });
}

CUresult launch(CUstream stream) {
    return on_stream(stream, [&](Context& context) {
        // As on a real card, the launch succeeds and the next call learns of the fault.
        if (!is_capturing(stream)) context.fault = static_cast<CUresult>(card().kernel_fault);
        return CUDA_SUCCESS;
    });
}

template <class Handle>
CUresult make(Handle* handle) {
    return in_driver([&] { return put_token(handle); });
}

}  // namespace

SIM_API CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
    return copy(pointer_to(to), pointer_to(from), bytes);
}
SIM_API CUresult cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes) { return cuMemcpy(to, from, bytes); }
SIM_API CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void* from, size_t bytes) {
    return copy(pointer_to(to), from, bytes);
}
SIM_API CUresult cuMemcpyDtoH_v2(void* to, CUdeviceptr from, size_t bytes) { return copy(to, pointer_to(from), bytes); }

SIM_API CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return copy(pointer_to(to), pointer_to(from), bytes, stream);
}

SIM_API CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return cuMemcpyAsync(to, from, bytes, stream);
}

SIM_API CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
    return copy(pointer_to(to), from, bytes, stream);
}

SIM_API CUresult cuMemcpyDtoHAsync_v2(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return copy(to, pointer_to(from), bytes, stream);
}

SIM_API CUresult cuMemsetD8_v2(CUdeviceptr at, unsigned char value, size_t count) { return fill(at, value, count); }
SIM_API CUresult cuMemsetD16_v2(CUdeviceptr at, unsigned short value, size_t count) { return fill(at, value, count); }
SIM_API CUresult cuMemsetD32_v2(CUdeviceptr at, unsigned value, size_t count) { return fill(at, value, count); }

SIM_API CUresult cuMemsetD8Async(CUdeviceptr at, unsigned char value, size_t count, CUstream stream) {
    return fill(at, value, count, stream);
}

SIM_API CUresult cuMemsetD16Async(CUdeviceptr at, unsigned short value, size_t count, CUstream stream) {
    return fill(at, value, count, stream);
}

SIM_API CUresult cuMemsetD32Async(CUdeviceptr at, unsigned value, size_t count, CUstream stream) {
    return fill(at, value, count, stream);
}

SIM_API CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
    return perform(stream, [&] { function(data); });
}

SIM_API CUresult cuStreamAddCallback(CUstream stream, CUstreamCallback callback, void* data, unsigned /*flags*/) {
    return perform(stream, [&] { callback(stream, CUDA_SUCCESS, data); });
}

SIM_API CUresult cuLaunchKernel(CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                                CUstream stream, void**, void**) {
    return launch(stream);
}

SIM_API CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction, void**, void**) {
    return config != nullptr ? launch(config->hStream) : CUDA_ERROR_INVALID_VALUE;
}

SIM_API CUresult cuModuleLoad(CUmodule* module, const char*) { return make(module); }
SIM_API CUresult cuModuleLoadData(CUmodule* module, const void*) { return make(module); }
SIM_API CUresult cuModuleLoadDataEx(CUmodule* module, const void*, unsigned, CUjit_option*, void**) {
    return make(module);
}
SIM_API CUresult cuModuleLoadFatBinary(CUmodule* module, const void*) { return make(module); }
SIM_API CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char*) { return make(function); }
SIM_API CUresult cuModuleGetLoadingMode(CUmoduleLoadingMode* mode) { return put(mode, CU_MODULE_LAZY_LOADING); }
SIM_API CUresult cuGraphCreate(CUgraph* graph, unsigned) { return make(graph); }
SIM_API CUresult cuGraphInstantiateWithFlags(CUgraphExec* exec, CUgraph, unsigned long long) { return make(exec); }

// Graphs record nothing, but XLA refuses one that has no node.
SIM_API CUresult cuGraphGetNodes(CUgraph, CUgraphNode* nodes, size_t* count) {
    if (nodes != nullptr && count != nullptr && *count > 0) make(nodes);
    return answer(count, 1);
}

// Modules are not parsed, so they have no variables.
SIM_API CUresult cuModuleGetGlobal_v2(CUdeviceptr*, size_t*, CUmodule, const char*) { return CUDA_ERROR_NOT_FOUND; }

SIM_API CUresult cuLinkComplete(CUlinkState, void** image, size_t* bytes) {
    static char empty_image[64];
    put(bytes, sizeof empty_image);
    return put(image, empty_image);
}

SIM_API CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction) {
    return answer(value, attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0);
}

SIM_API CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction, int, size_t) {
    return answer(blocks, 2);
}

SIM_API CUresult cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, CUfunction, int, size_t, unsigned) {
    return answer(blocks, 2);
}

SIM_API CUresult cuOccupancyMaxPotentialBlockSize(int* grid, int* block, CUfunction, CUoccupancyB2DSize, size_t,
                                                  int limit) {
    put(grid, 20);
    return answer(block, limit > 0 ? std::min(limit, 1024) : 1024);
}
