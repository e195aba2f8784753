// Virtual memory management. Physical memory goes when its last handle and its last mapping have gone.
#include <sys/mman.h>

#include <algorithm>
#include <map>

#include "tools/sim/driver/backing.hpp"
#include "tools/sim/driver/driver.hpp"

namespace cuguard::sim {
namespace {

using Handle = CUmemGenericAllocationHandle;

constexpr size_t granularity = 2 * MiB;

struct Physical {
    CUmemAllocationProp properties;
    size_t bytes;
    int handles = 1;
    int mappings = 0;

    bool on_device() const { return properties.location.type == CU_MEM_LOCATION_TYPE_DEVICE; }
};

struct Range {
    size_t bytes;
    Handle handle = 0;
};

using Ranges = std::map<CUdeviceptr, Range>;

struct VirtualMemory {
    std::map<Handle, Physical> physical;
    Ranges reserved;
    Ranges mapped;
    Handle last_handle = 0x1000;
};

VirtualMemory& state() { return lasting<VirtualMemory>(); }

bool is_whole(size_t bytes) { return bytes > 0 && bytes % granularity == 0; }

/// The last range that overlaps the given one, or null.
const Ranges::value_type* overlap(const Ranges& ranges, CUdeviceptr address, size_t bytes = 1) {
    auto after = ranges.lower_bound(address + bytes);
    if (after == ranges.begin()) return nullptr;
    const auto& entry = *--after;
    return entry.first + entry.second.bytes > address ? &entry : nullptr;
}

void free_if_unused(Handle handle) {
    const Physical& memory = state().physical.at(handle);
    if (memory.handles > 0 || memory.mappings > 0) return;
    if (memory.on_device()) return_bytes(gpu_of(memory.properties.location.id), memory.bytes);
    state().physical.erase(handle);
}

template <class Body>
CUresult on_handle(Handle handle, Body body) {
    return in_driver([&] {
        const auto entry = state().physical.find(handle);
        const bool held = entry != state().physical.end() && entry->second.handles > 0;
        return held ? body(entry->second) : CUDA_ERROR_INVALID_VALUE;
    });
}

}  // namespace

int mapped_device_at(CUdeviceptr address) {
    const auto* mapping = overlap(state().mapped, address);
    return mapping != nullptr ? state().physical.at(mapping->second.handle).properties.location.id : -1;
}

}  // namespace cuguard::sim

using namespace cuguard::sim;

SIM_API CUresult cuMemGetAllocationGranularity(size_t* bytes, const CUmemAllocationProp*,
                                               CUmemAllocationGranularity_flags) {
    return answer(bytes, granularity);
}

SIM_API CUresult cuMemAddressReserve(CUdeviceptr* out, size_t bytes, size_t alignment, CUdeviceptr /*hint*/,
                                     unsigned long long) {
    return in_driver([&] {
        if (out == nullptr || !is_whole(bytes)) return CUDA_ERROR_INVALID_VALUE;
        const size_t slack = std::max(alignment, granularity);
        const auto start = bytes < SIZE_MAX - slack ? reinterpret_cast<CUdeviceptr>(map_memory(bytes + slack)) : 0;
        if (start == 0) return CUDA_ERROR_OUT_OF_MEMORY;
        *out = round_up(start, slack);
        if (*out > start) munmap(pointer_to(start), *out - start);
        munmap(pointer_to(*out + bytes), start + slack - *out);
        state().reserved[*out] = {bytes};
        return CUDA_SUCCESS;
    });
}

SIM_API CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes) {
    return in_driver([&] {
        const auto entry = state().reserved.find(address);
        if (entry == state().reserved.end() || entry->second.bytes != bytes ||
            overlap(state().mapped, address, bytes) != nullptr) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        munmap(pointer_to(address), bytes);
        state().reserved.erase(entry);
        return CUDA_SUCCESS;
    });
}

SIM_API CUresult cuMemCreate(Handle* handle, size_t bytes, const CUmemAllocationProp* properties, unsigned long long) {
    return in_driver([&] {
        if (handle == nullptr || properties == nullptr || !is_whole(bytes)) return CUDA_ERROR_INVALID_VALUE;
        if ((properties->requestedHandleTypes & CU_MEM_HANDLE_TYPE_FABRIC) != 0) return CUDA_ERROR_NOT_SUPPORTED;
        const Physical memory = {*properties, bytes};
        if (memory.on_device()) {
            if (!is_device(properties->location.id)) return CUDA_ERROR_INVALID_DEVICE;
            if (!take_bytes(gpu_of(properties->location.id), bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
        }
        *handle = state().last_handle += 16;
        state().physical.emplace(*handle, memory);
        return CUDA_SUCCESS;
    });
}

SIM_API CUresult cuMemRelease(Handle handle) {
    return on_handle(handle, [&](Physical& memory) {
        --memory.handles;
        free_if_unused(handle);
        return CUDA_SUCCESS;
    });
}

SIM_API CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp* properties, Handle handle) {
    return on_handle(handle, [&](Physical& memory) { return put(properties, memory.properties); });
}

SIM_API CUresult cuMemRetainAllocationHandle(Handle* handle, void* address) {
    return in_driver([&] {
        const auto* mapping = overlap(state().mapped, reinterpret_cast<CUdeviceptr>(address));
        if (mapping == nullptr || handle == nullptr) return CUDA_ERROR_INVALID_VALUE;
        ++state().physical.at(mapping->second.handle).handles;
        return put(handle, mapping->second.handle);
    });
}

SIM_API CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset, Handle handle, unsigned long long) {
    return on_handle(handle, [&](Physical& memory) {
        const bool reserved =
            overlap(state().reserved, address) != nullptr && overlap(state().reserved, address + bytes - 1) != nullptr;
        if (!is_whole(bytes) || offset != 0 || bytes > memory.bytes || !reserved ||
            overlap(state().mapped, address, bytes) != nullptr) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        ++memory.mappings;
        state().mapped[address] = {bytes, handle};
        return CUDA_SUCCESS;
    });
}

SIM_API CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
    return in_driver([&] {
        Ranges& mapped = state().mapped;
        auto entry = mapped.find(address);
        if (entry == mapped.end() || bytes < entry->second.bytes) return CUDA_ERROR_INVALID_VALUE;
        for (; entry != mapped.end() && entry->first - address + entry->second.bytes <= bytes;
             entry = mapped.erase(entry)) {
            madvise(pointer_to(entry->first), entry->second.bytes, MADV_DONTNEED);
            --state().physical.at(entry->second.handle).mappings;
            free_if_unused(entry->second.handle);
        }
        return CUDA_SUCCESS;
    });
}
