// The runtime's memory calls, each by way of the driver's.
#include "tools/sim/runtime/runtime.hpp"

using namespace cuguard::sim;

namespace {

/// The runtime grants an empty request, which the driver refuses.
template <class Allocate>
cudaError_t allocate(void** memory, size_t bytes, Allocate from_driver) {
    return in_context([&]() -> int { return bytes == 0 ? static_cast<int>(put(memory, nullptr)) : from_driver(); });
}

CUDA_ARRAY3D_DESCRIPTOR shape_of(const cudaChannelFormatDesc& channels, cudaExtent extent, unsigned flags) {
    const CUarray_format format = channels.x == 8    ? CU_AD_FORMAT_UNSIGNED_INT8
                                  : channels.x == 16 ? CU_AD_FORMAT_UNSIGNED_INT16
                                                     : CU_AD_FORMAT_UNSIGNED_INT32;
    const unsigned count = 1U + (channels.y > 0) + (channels.z > 0) + (channels.w > 0);
    return {extent.width, extent.height, extent.depth, format, count, flags};
}

struct PointerAttributes10 {
    cudaMemoryType memoryType, type;
    int device;
    void *devicePointer, *hostPointer;
    int isManaged;
};

template <class Attributes>
cudaError_t describe_pointer(Attributes& out, const void* pointer) {
    cudaMemoryType place = cudaMemoryTypeUnregistered;
    bool managed = false;
    out.device = cudaInvalidDeviceId;
    driver.call_cuPointerGetAttribute(&place, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address_of(pointer));
    driver.call_cuPointerGetAttribute(&managed, CU_POINTER_ATTRIBUTE_IS_MANAGED, address_of(pointer));
    driver.call_cuPointerGetAttribute(&out.device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address_of(pointer));
    out.type = managed ? cudaMemoryTypeManaged : place;
    out.devicePointer = place != cudaMemoryTypeUnregistered ? const_cast<void*>(pointer) : nullptr;
    out.hostPointer = out.type != cudaMemoryTypeDevice ? const_cast<void*>(pointer) : nullptr;
    if constexpr (requires { out.isManaged; }) {
        out.memoryType = place;
        out.isManaged = managed;
    }
    return cudaSuccess;
}

}  // namespace

SIM_API cudaError_t cudaMemGetInfo(size_t* free, size_t* total) { return FORWARD(cuMemGetInfo, free, total); }

SIM_API cudaError_t cudaMalloc(void** memory, size_t bytes) {
    return allocate(memory, bytes, [&] { return driver.call_cuMemAlloc(address_at(memory), bytes); });
}

SIM_API cudaError_t cudaMallocManaged(void** memory, size_t bytes, unsigned flags) {
    return allocate(memory, bytes, [&] { return driver.call_cuMemAllocManaged(address_at(memory), bytes, flags); });
}

SIM_API cudaError_t cudaMallocPitch(void** memory, size_t* pitch, size_t width, size_t height) {
    return allocate(memory, std::min(width, height),
                    [&] { return driver.call_cuMemAllocPitch(address_at(memory), pitch, width, height, 4); });
}

SIM_API cudaError_t cudaMalloc3D(cudaPitchedPtr* memory, cudaExtent extent) {
    if (memory == nullptr) return outcome(cudaErrorInvalidValue);
    memory->xsize = extent.width;
    memory->ysize = extent.height;
    return cudaMallocPitch(&memory->ptr, &memory->pitch, extent.width, extent.height * extent.depth);
}

SIM_API cudaError_t cudaFree(void* memory) {
    return in_context([&] { return memory != nullptr ? driver.call_cuMemFree(address_of(memory)) : CUDA_SUCCESS; });
}

SIM_API cudaChannelFormatDesc cudaCreateChannelDesc(int x, int y, int z, int w, cudaChannelFormatKind kind) {
    return {x, y, z, w, kind};
}

SIM_API cudaError_t cudaMalloc3DArray(cudaArray_t* array, const cudaChannelFormatDesc* channels, cudaExtent extent,
                                      unsigned flags) {
    if (channels == nullptr) return outcome(cudaErrorInvalidValue);
    const CUDA_ARRAY3D_DESCRIPTOR shape = shape_of(*channels, extent, flags);
    return FORWARD(cuArray3DCreate, reinterpret_cast<CUarray*>(array), &shape);
}

SIM_API cudaError_t cudaMallocArray(cudaArray_t* array, const cudaChannelFormatDesc* channels, size_t width,
                                    size_t height, unsigned flags) {
    return cudaMalloc3DArray(array, channels, {width, height, 0}, flags);
}

SIM_API cudaError_t cudaMallocMipmappedArray(cudaMipmappedArray_t* array, const cudaChannelFormatDesc* channels,
                                             cudaExtent extent, unsigned levels, unsigned flags) {
    if (channels == nullptr) return outcome(cudaErrorInvalidValue);
    const CUDA_ARRAY3D_DESCRIPTOR shape = shape_of(*channels, extent, flags);
    return FORWARD(cuMipmappedArrayCreate, reinterpret_cast<CUmipmappedArray*>(array), &shape, levels);
}

SIM_API cudaError_t cudaFreeArray(cudaArray_t array) {
    return FORWARD(cuArrayDestroy, reinterpret_cast<CUarray>(array));
}

SIM_API cudaError_t cudaFreeMipmappedArray(cudaMipmappedArray_t array) {
    return FORWARD(cuMipmappedArrayDestroy, reinterpret_cast<CUmipmappedArray>(array));
}

SIM_API cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned flags) {
    return allocate(memory, bytes, [&] { return driver.call_cuMemHostAlloc(memory, bytes, flags); });
}

SIM_API cudaError_t cudaMallocHost(void** memory, size_t bytes) { return cudaHostAlloc(memory, bytes, 0); }
SIM_API cudaError_t cudaFreeHost(void* memory) { return FORWARD(cuMemFreeHost, memory); }
SIM_API cudaError_t cudaHostRegister(void* memory, size_t bytes, unsigned flags) {
    return FORWARD(cuMemHostRegister, memory, bytes, flags);
}
SIM_API cudaError_t cudaHostUnregister(void* memory) { return FORWARD(cuMemHostUnregister, memory); }
SIM_API cudaError_t cudaHostGetDevicePointer(void** address, void* memory, unsigned) { return put(address, memory); }

SIM_API cudaError_t cudaMallocAsync(void** memory, size_t bytes, cudaStream_t stream) {
    return FORWARD(cuMemAllocAsync, address_at(memory), bytes, stream);
}

SIM_API cudaError_t cudaMallocFromPoolAsync(void** memory, size_t bytes, cudaMemPool_t pool, cudaStream_t stream) {
    return FORWARD(cuMemAllocFromPoolAsync, address_at(memory), bytes, pool, stream);
}

SIM_API cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream) {
    return FORWARD(cuMemFreeAsync, address_of(memory), stream);
}

SIM_API cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
    return FORWARD(cuMemPoolCreate, pool, reinterpret_cast<const CUmemPoolProps*>(properties));
}

SIM_API cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) { return FORWARD(cuMemPoolDestroy, pool); }
SIM_API cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t keep) { return FORWARD(cuMemPoolTrimTo, pool, keep); }

SIM_API cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void* value) {
    return FORWARD(cuMemPoolGetAttribute, pool, static_cast<CUmemPool_attribute>(attribute), value);
}

SIM_API cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void* value) {
    return FORWARD(cuMemPoolSetAttribute, pool, static_cast<CUmemPool_attribute>(attribute), value);
}

SIM_API cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int device) {
    return FORWARD_WITHOUT_CONTEXT(cuDeviceGetDefaultMemPool, pool, device);
}

SIM_API cudaError_t cudaDeviceGetMemPool(cudaMemPool_t* pool, int device) {
    return FORWARD_WITHOUT_CONTEXT(cuDeviceGetMemPool, pool, device);
}
SIM_API cudaError_t cudaDeviceSetMemPool(int device, cudaMemPool_t pool) {
    return FORWARD_WITHOUT_CONTEXT(cuDeviceSetMemPool, device, pool);
}

SIM_API cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* out, const void* pointer) {
    return in_runtime([&] {
        if (out == nullptr) return cudaErrorInvalidValue;
        if (release.major > 10) return describe_pointer(*out, pointer);
        return describe_pointer(*reinterpret_cast<PointerAttributes10*>(out), pointer);
    });
}

SIM_API cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
    return FORWARD(cuMemcpyAsync, address_of(to), address_of(from), bytes, stream);
}

SIM_API cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
    return cudaMemcpyAsync(to, from, bytes, kind, nullptr);
}

SIM_API cudaError_t cudaMemsetAsync(void* memory, int value, size_t bytes, cudaStream_t stream) {
    return FORWARD(cuMemsetD8Async, address_of(memory), static_cast<unsigned char>(value), bytes, stream);
}

SIM_API cudaError_t cudaMemset(void* memory, int value, size_t bytes) {
    return cudaMemsetAsync(memory, value, bytes, nullptr);
}
