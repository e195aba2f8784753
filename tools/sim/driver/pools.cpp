// Stream-ordered allocation. A pool keeps freed memory until it is trimmed, or a synchronisation finds it above its
// release threshold.
#include <algorithm>
#include <deque>

#include "tools/sim/driver/backing.hpp"
#include "tools/sim/driver/driver.hpp"

struct CUmemPoolHandle_st {
    CUdevice device = 0;
    bool on_host = false;
    bool destroyed = false;
    uint64_t threshold = 0;
    uint64_t reserved = 0;
    uint64_t used = 0;
};

namespace cuguard::sim {
namespace {

using Pool = CUmemPoolHandle_st;

constexpr uint64_t growth_step = 32 * MiB;

struct Pools {
    std::deque<Pool> all;  ///< Each device's default pool, then the created ones.
    Pool* current[max_gpus];

    Pools() {
        for (int device = 0; device < max_gpus; ++device) current[device] = &all.emplace_back(Pool{device});
    }
};

CUresult trim(Pool& pool, uint64_t keep) {
    const uint64_t kept = std::min(pool.reserved, round_up(std::max(pool.used, keep), growth_step));
    if (kept < pool.reserved && !pool.on_host) return_bytes(gpu_of(pool.device), pool.reserved - kept);
    pool.reserved = kept;
    return CUDA_SUCCESS;
}

/// Grows by whole steps where they fit, and otherwise by just what is missing.
bool make_room(Pool& pool, uint64_t bytes) {
    const uint64_t idle = pool.reserved - pool.used;
    if (bytes <= idle) return true;
    for (const uint64_t more : {round_up(bytes - idle, growth_step), round_up(bytes - idle, block_alignment)}) {
        if (pool.on_host || take_bytes(gpu_of(pool.device), more)) {
            pool.reserved += more;
            return true;
        }
    }
    return false;
}

CUresult allocate_from(Pool* pool, Context& context, CUstream stream, CUdeviceptr* address, size_t bytes) {
    if (pool == nullptr || pool->destroyed || address == nullptr) return CUDA_ERROR_INVALID_VALUE;
    if (bytes == 0) return put(address, 0);
    if (is_capturing(stream)) return allocate_pooled(context, nullptr, address, bytes);
    const uint64_t reserved = pool->reserved;
    if (!make_room(*pool, bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
    if (const CUresult status = allocate_pooled(context, pool, address, bytes)) {
        trim(*pool, reserved);
        return status;
    }
    pool->used += bytes;
    return CUDA_SUCCESS;
}

template <class Body>
CUresult on_pool(Pool* pool, Body body) {
    return in_driver([&] { return pool != nullptr && !pool->destroyed ? body() : CUDA_ERROR_INVALID_VALUE; });
}

}  // namespace

void return_to_pool(CUmemoryPool pool, size_t bytes) {
    pool->used -= bytes;
    if (pool->destroyed) trim(*pool, 0);
}

void release_idle_pool_memory() {
    for (Pool& pool : lasting<Pools>().all) trim(pool, pool.threshold);
}

}  // namespace cuguard::sim

using namespace cuguard::sim;

SIM_API CUresult cuMemAllocAsync(CUdeviceptr* address, size_t bytes, CUstream stream) {
    return on_stream(stream, [&](Context& context) {
        return allocate_from(lasting<Pools>().current[context.device], context, stream, address, bytes);
    });
}

SIM_API CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t bytes, CUmemoryPool pool, CUstream stream) {
    return on_stream(stream, [&](Context& context) { return allocate_from(pool, context, stream, address, bytes); });
}

SIM_API CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    return on_stream(stream, [&](Context&) { return address != 0 ? free_pooled(address) : CUDA_SUCCESS; });
}

SIM_API CUresult cuDeviceGetDefaultMemPool(CUmemoryPool* pool, CUdevice device) {
    return on_device(device, [&] { return put(pool, &lasting<Pools>().all[device]); });
}

SIM_API CUresult cuDeviceGetMemPool(CUmemoryPool* pool, CUdevice device) {
    return on_device(device, [&] { return put(pool, lasting<Pools>().current[device]); });
}

SIM_API CUresult cuDeviceSetMemPool(CUdevice device, CUmemoryPool pool) {
    return on_pool(pool, [&] {
        return pool->device == device ? put(&lasting<Pools>().current[device], pool) : CUDA_ERROR_INVALID_VALUE;
    });
}

SIM_API CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
    if (pool == nullptr || properties == nullptr) return CUDA_ERROR_INVALID_VALUE;
    const bool on_host = properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE;
    const CUdevice device = on_host ? 0 : properties->location.id;
    return on_device(device, [&] { return put(pool, &lasting<Pools>().all.emplace_back(Pool{device, on_host})); });
}

SIM_API CUresult cuMemPoolDestroy(CUmemoryPool pool) {
    return on_pool(pool, [&] {
        auto& pools = lasting<Pools>();
        Pool* standard = &pools.all[pool->device];
        if (pool == standard) return CUDA_ERROR_INVALID_VALUE;
        if (pools.current[pool->device] == pool) pools.current[pool->device] = standard;
        pool->destroyed = true;
        return trim(*pool, 0);
    });
}

SIM_API CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep) {
    return on_pool(pool, [&] {
        const CUresult status = check_unsafe_call();
        return status != CUDA_SUCCESS ? status : trim(*pool, keep);
    });
}

SIM_API CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
    return on_pool(pool, [&] {
        if (value == nullptr) return CUDA_ERROR_INVALID_VALUE;
        if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) pool->threshold = *static_cast<uint64_t*>(value);
        return CUDA_SUCCESS;
    });
}

SIM_API CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
    return on_pool(pool, [&] {
        auto* bytes = static_cast<uint64_t*>(value);
        switch (attribute) {
            case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD: return put(bytes, pool->threshold);
            case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT:
            case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH: return put(bytes, pool->reserved);
            case CU_MEMPOOL_ATTR_USED_MEM_CURRENT:
            case CU_MEMPOOL_ATTR_USED_MEM_HIGH: return put(bytes, pool->used);
            default: return put(static_cast<int*>(value), 1);
        }
    });
}
