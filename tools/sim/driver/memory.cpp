// Linear, pitched, managed, array and pinned memory. All of it is host memory, so copies work.
#include <algorithm>
#include <map>

#include "tools/sim/driver/backing.hpp"
#include "tools/sim/driver/driver.hpp"

namespace cuguard::sim {
namespace {

enum class Kind { linear, managed, pooled, array, pinned, registered };

struct Block {
    Kind kind;
    size_t bytes;
    Context* context;
    CUmemoryPool pool = nullptr;

    /// Managed memory moves to the card only when a kernel touches it, which none does.
    size_t charge() const { return kind == Kind::linear || kind == Kind::array ? round_up(bytes, block_alignment) : 0; }
    bool is_host() const { return kind == Kind::pinned || kind == Kind::registered; }
};

using Blocks = std::map<CUdeviceptr, Block>;

template <class Address>
CUresult allocate(Address* out, const Block& block) {
    if (out == nullptr || block.bytes == 0) return CUDA_ERROR_INVALID_VALUE;
    const int gpu = gpu_of(block.context->device);
    if (!take_bytes(gpu, block.charge())) return CUDA_ERROR_OUT_OF_MEMORY;
    void* memory = obtain_backing(block.bytes);
    if (memory == nullptr) {
        return_bytes(gpu, block.charge());
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    lasting<Blocks>().insert_or_assign(reinterpret_cast<CUdeviceptr>(memory), block);
    *out = reinterpret_cast<Address>(memory);
    return CUDA_SUCCESS;
}

template <class Address>
CUresult allocate(Address* out, Kind kind, size_t bytes) {
    return outside_capture([&](Context& context) { return allocate(out, {kind, bytes, &context}); });
}

Blocks::iterator discard(Blocks::iterator entry) {
    const auto& [address, block] = *entry;
    return_bytes(gpu_of(block.context->device), block.charge());
    if (block.pool != nullptr) return_to_pool(block.pool, block.bytes);
    if (block.kind != Kind::registered) return_backing(pointer_to(address), block.bytes);
    return lasting<Blocks>().erase(entry);
}

CUresult discard(CUdeviceptr address, std::initializer_list<Kind> kinds) {
    const auto entry = lasting<Blocks>().find(address);
    if (entry == lasting<Blocks>().end() || std::ranges::count(kinds, entry->second.kind) == 0) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    discard(entry);
    return CUDA_SUCCESS;
}

/// An address names its own context, so freeing needs no current one.
template <class Address>
CUresult release_block(Address address, std::initializer_list<Kind> kinds) {
    return in_driver([&] {
        const Context* context = current_context();
        if (context != nullptr && context->life != 0 && context->fault != CUDA_SUCCESS) return context->fault;
        if (const CUresult status = check_unsafe_call()) return status;
        return address == Address{} ? CUDA_SUCCESS : discard(reinterpret_cast<CUdeviceptr>(address), kinds);
    });
}

const Blocks::value_type* block_around(CUdeviceptr address) {
    auto after = lasting<Blocks>().upper_bound(address);
    if (after == lasting<Blocks>().begin()) return nullptr;
    const auto& entry = *--after;
    return address - entry.first < entry.second.bytes ? &entry : nullptr;
}

size_t product(std::initializer_list<size_t> factors) {
    size_t result = 1;
    for (const size_t factor : factors) {
        if (__builtin_mul_overflow(result, factor, &result)) return SIZE_MAX;
    }
    return result;
}

size_t bytes_of(CUarray_format format) {
    switch (format) {
        case CU_AD_FORMAT_UNSIGNED_INT8:
        case CU_AD_FORMAT_SIGNED_INT8: return 1;
        case CU_AD_FORMAT_UNSIGNED_INT16:
        case CU_AD_FORMAT_SIGNED_INT16:
        case CU_AD_FORMAT_HALF: return 2;
        default: return 4;
    }
}

template <class Array>
CUresult allocate_array(Array* out, const CUDA_ARRAY3D_DESCRIPTOR* shape, unsigned levels) {
    if (shape == nullptr || shape->Width == 0) return CUDA_ERROR_INVALID_VALUE;
    const bool layered = (shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP)) != 0;
    size_t bytes = 0;
    for (unsigned level = 0; level < std::clamp(levels, 1U, 32U); ++level) {
        const auto extent = [](size_t full, unsigned halvings) { return std::max<size_t>(full >> halvings, 1); };
        bytes += std::min<size_t>(
            product({extent(shape->Width, level), extent(shape->Height, level),
                     extent(shape->Depth, layered ? 0 : level), shape->NumChannels, bytes_of(shape->Format)}),
            SIZE_MAX / 64);
    }
    return allocate(out, Kind::array, bytes);
}

CUresult describe_pointer(void* out, CUpointer_attribute attribute, CUdeviceptr address) {
    const auto* entry = block_around(address);
    const int device = entry != nullptr ? entry->second.context->device : mapped_device_at(address);
    if (device < 0) return CUDA_ERROR_INVALID_VALUE;
    const Block block = entry != nullptr ? entry->second : Block{Kind::linear, 0, current_context()};
    switch (attribute) {
        case CU_POINTER_ATTRIBUTE_CONTEXT: return put(static_cast<CUcontext*>(out), block.context);
        case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: return put(static_cast<int*>(out), device);
        case CU_POINTER_ATTRIBUTE_IS_MANAGED: return put(static_cast<bool*>(out), block.kind == Kind::managed);
        case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
            return put(static_cast<unsigned*>(out), block.is_host() ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
        case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        case CU_POINTER_ATTRIBUTE_HOST_POINTER: return put(static_cast<CUdeviceptr*>(out), address);
        default: return CUDA_ERROR_NOT_SUPPORTED;
    }
}

}  // namespace

CUresult allocate_linear(CUdeviceptr* address, size_t bytes) { return allocate(address, Kind::linear, bytes); }
CUresult free_linear(CUdeviceptr address) {
    return release_block(address, {Kind::linear, Kind::managed, Kind::pooled});
}

CUresult allocate_pooled(Context& context, CUmemoryPool pool, CUdeviceptr* address, size_t bytes) {
    return allocate(address, {Kind::pooled, bytes, &context, pool});
}

CUresult free_pooled(CUdeviceptr address) { return discard(address, {Kind::pooled, Kind::linear}); }

void free_all_of(const Context& context) {
    auto& blocks = lasting<Blocks>();
    for (auto entry = blocks.begin(); entry != blocks.end();) {
        // Pools belong to the device, and outlast its contexts.
        const bool owned = entry->second.context == &context && entry->second.kind != Kind::pooled;
        entry = owned ? discard(entry) : std::next(entry);
    }
}

}  // namespace cuguard::sim

using namespace cuguard::sim;

SIM_API CUresult cuMemGetInfo_v2(size_t* free, size_t* total) {
    return in_context([&](Context& context) {
        put(free, free_bytes(gpu_of(context.device)));
        put(total, card().size);
        return CUDA_SUCCESS;
    });
}

SIM_API CUresult cuMemAlloc_v2(CUdeviceptr* address, size_t bytes) { return allocate_linear(address, bytes); }
SIM_API CUresult cuMemFree_v2(CUdeviceptr address) { return free_linear(address); }

SIM_API CUresult cuMemAllocPitch_v2(CUdeviceptr* address, size_t* pitch, size_t width, size_t height, unsigned) {
    if (pitch == nullptr) return CUDA_ERROR_INVALID_VALUE;
    const CUresult status = allocate_linear(address, product({round_up(width, block_alignment), height}));
    return status != CUDA_SUCCESS ? status : put(pitch, round_up(width, block_alignment));
}

SIM_API CUresult cuMemAllocManaged(CUdeviceptr* address, size_t bytes, unsigned /*flags*/) {
    return allocate(address, Kind::managed, bytes);
}

SIM_API CUresult cuArray3DCreate_v2(CUarray* array, const CUDA_ARRAY3D_DESCRIPTOR* shape) {
    return allocate_array(array, shape, 1);
}

SIM_API CUresult cuArrayCreate_v2(CUarray* array, const CUDA_ARRAY_DESCRIPTOR* shape) {
    if (shape == nullptr) return CUDA_ERROR_INVALID_VALUE;
    const CUDA_ARRAY3D_DESCRIPTOR flat = {shape->Width, shape->Height, 0, shape->Format, shape->NumChannels, 0};
    return allocate_array(array, &flat, 1);
}

SIM_API CUresult cuMipmappedArrayCreate(CUmipmappedArray* array, const CUDA_ARRAY3D_DESCRIPTOR* shape,
                                        unsigned levels) {
    return allocate_array(array, shape, levels);
}

SIM_API CUresult cuArrayDestroy(CUarray array) { return release_block(array, {Kind::array}); }
SIM_API CUresult cuMipmappedArrayDestroy(CUmipmappedArray array) { return release_block(array, {Kind::array}); }

SIM_API CUresult cuMemAllocHost_v2(void** memory, size_t bytes) { return allocate(memory, Kind::pinned, bytes); }
SIM_API CUresult cuMemHostAlloc(void** memory, size_t bytes, unsigned) { return allocate(memory, Kind::pinned, bytes); }
SIM_API CUresult cuMemFreeHost(void* memory) { return release_block(memory, {Kind::pinned}); }

SIM_API CUresult cuMemHostRegister_v2(void* memory, size_t bytes, unsigned /*flags*/) {
    return outside_capture([&](Context& context) {
        const auto address = reinterpret_cast<CUdeviceptr>(memory);
        if (memory == nullptr || bytes == 0) return CUDA_ERROR_INVALID_VALUE;
        if (block_around(address) != nullptr) return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
        lasting<Blocks>().emplace(address, Block{Kind::registered, bytes, &context});
        return CUDA_SUCCESS;
    });
}

SIM_API CUresult cuMemHostRegister(void* memory, size_t bytes, unsigned flags) {
    return cuMemHostRegister_v2(memory, bytes, flags);
}

SIM_API CUresult cuMemHostUnregister(void* memory) {
    const CUresult status = release_block(memory, {Kind::registered});
    return status == CUDA_ERROR_INVALID_VALUE ? CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED : status;
}

SIM_API CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr* address, void* memory, unsigned /*flags*/) {
    return answer(address, reinterpret_cast<CUdeviceptr>(memory));
}

SIM_API CUresult cuMemGetAddressRange_v2(CUdeviceptr* base, size_t* bytes, CUdeviceptr address) {
    return in_driver([&] {
        const auto* entry = block_around(address);
        if (entry == nullptr) return CUDA_ERROR_NOT_FOUND;
        put(base, entry->first);
        put(bytes, entry->second.bytes);
        return CUDA_SUCCESS;
    });
}

SIM_API CUresult cuPointerGetAttribute(void* out, CUpointer_attribute attribute, CUdeviceptr address) {
    return in_driver([&] { return describe_pointer(out, attribute, address); });
}
