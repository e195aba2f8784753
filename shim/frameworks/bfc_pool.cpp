// TensorFlow's and JAX's pools are both XLA's BFCAllocator, whose AllocateRaw and DeallocateRaw are virtual. The slots
// that hold them are pointed here. TensorFlow's are found by the relocations that name them. JAX's plug-in exports no
// such names, but its file has a symbol table, which also gives the extent of the class's table of functions.
//
// The same class serves host memory. An allocator is a GPU's once it has asked CUDA for a region there.
#include "shim/frameworks/pool_hooks.hpp"
#include "tracer/base/text.hpp"
#include "tracer/host/symbol_table.hpp"

namespace cuguard::shim {
namespace {

struct Names {
    std::string_view allocate;
    std::string_view deallocate;
    std::string_view allocated_size;
    std::string_view memory_type;  ///< which older releases lack
    std::string_view table;
};

constexpr Names spellings[] = {
    {"_ZN3tsl12BFCAllocator11AllocateRawEmmRKNS_20AllocationAttributesE", "_ZN3tsl12BFCAllocator13DeallocateRawEPv",
     "_ZNK3tsl12BFCAllocator13AllocatedSizeEPKv", "_ZNK3tsl12BFCAllocator13GetMemoryTypeEv",
     "_ZTVN3tsl12BFCAllocatorE"},
    {"_ZN10tensorflow12BFCAllocator11AllocateRawEmmRKNS_20AllocationAttributesE",
     "_ZN10tensorflow12BFCAllocator13DeallocateRawEPv", "_ZNK10tensorflow12BFCAllocator13AllocatedSizeEPKv",
     "_ZNK10tensorflow12BFCAllocator13GetMemoryTypeEv", "_ZTVN10tensorflow12BFCAllocatorE"},
};

/// AllocatorMemoryType::kDevice.
constexpr int device_memory = 1;

/// One framework's copy of the class.
struct Functions {
    void* (*allocate)(void* allocator, size_t alignment, size_t bytes, const void* attributes) = nullptr;
    void (*deallocate)(void* allocator, void* tensor) = nullptr;
    size_t (*allocated_size)(const void* allocator, const void* tensor) = nullptr;
    int (*memory_type)(const void* allocator) = nullptr;

    Functions() = default;
    Functions(const Names& names, auto find)
        : allocate(reinterpret_cast<decltype(allocate)>(find(names.allocate))),
          deallocate(reinterpret_cast<decltype(deallocate)>(find(names.deallocate))),
          allocated_size(reinterpret_cast<decltype(allocated_size)>(find(names.allocated_size))),
          memory_type(reinterpret_cast<decltype(memory_type)>(find(names.memory_type))) {}

    bool is_whole() const { return allocate != nullptr && deallocate != nullptr && allocated_size != nullptr; }
};

template <PoolKind kind>
class Hooks {
public:
    /// Points the slot at a hook if it holds one of these functions.
    static void hook(const Module& module, void** slot, const Functions& found) {
        if (real_.allocate == nullptr) real_ = found;
        if (real_.allocate != found.allocate) return;
        if (*slot == reinterpret_cast<void*>(found.allocate)) module.redirect(slot, reinterpret_cast<void*>(allocate));
        if (*slot == reinterpret_cast<void*>(found.deallocate))
            module.redirect(slot, reinterpret_cast<void*>(deallocate));
    }

private:
    static void* allocate(void* allocator, size_t alignment, size_t bytes, const void* attributes) {
        const Thread::Serving outer = std::exchange(this_thread.serving, {allocator, kind});
        this_thread.leave_quick_path();
        void* tensor = real_.allocate(allocator, alignment, bytes, attributes);
        this_thread.serving = outer;

        tell_pool_watch([&](PoolWatch& watch, Recorder& recorder) {
            recorder.allow_quick_path();
            const PoolKey pool{.kind = kind, .allocator = allocator};
            if (tensor == nullptr && bytes > 0) watch.refused(recorder, {with_device(recorder, pool), bytes});
            if (tensor == nullptr || !watch.knows(pool)) return;
            // The allocator counts a piece that it did not split in full.
            watch.granted(recorder, {pool, real_.allocated_size(allocator, tensor)},
                          reinterpret_cast<uintptr_t>(tensor));
        });
        return tensor;
    }

    static void deallocate(void* allocator, void* tensor) {
        // Afterwards another thread may have the address.
        tell_pool_watch([&](PoolWatch& watch, Recorder& recorder) {
            watch.released(recorder, {.kind = kind, .allocator = allocator}, reinterpret_cast<uintptr_t>(tensor));
        });
        real_.deallocate(allocator, tensor);
    }

    /// An allocator refuses a first request that is above its limit without having asked CUDA for anything.
    static PoolKey with_device(Recorder& recorder, PoolKey pool) {
        if (real_.memory_type == nullptr || real_.memory_type(pool.allocator) != device_memory) return pool;
        recorder.locate();
        pool.device = std::max(recorder.lane.place().device, 0);
        return pool;
    }

    static inline constinit Functions real_{};
};

bool is_hooked_name(const char* name) {
    const std::string_view text = name;
    return std::ranges::any_of(spellings,
                               [&](const Names& names) { return text == names.allocate || text == names.deallocate; });
}

void hook_tensorflow(Modules all, const Module& module) {
    const auto first_definition = [&](std::string_view name) {
        const auto owner = std::ranges::find_if(all, [&](const Module& each) { return each.find(name) != nullptr; });
        return owner != all.end() ? owner->find(name) : nullptr;
    };
    for (const Names& names : spellings) {
        if (module.find(names.allocate) == nullptr && !module.leaves_undefined(is_hooked_name)) continue;
        const Functions functions(names, first_definition);
        if (!functions.is_whole()) continue;
        for (const Import& import : module.imports(is_hooked_name)) {
            // A direct call is a subclass's, on its way from a slot that is hooked already.
            if (import.is_data) Hooks<PoolKind::tensorflow>::hook(module, import.slot, functions);
        }
    }
}

void hook_jax(const Module& plugin) {
    const Names& names = spellings[0];
    const std::map<std::string_view, FileSymbol> symbols = find_in_symbol_table(
        plugin.path(), {names.allocate, names.deallocate, names.allocated_size, names.memory_type, names.table});
    const auto address_of = [&](std::string_view name) {
        const auto symbol = symbols.find(name);
        return symbol != symbols.end() ? reinterpret_cast<void*>(plugin.bias() + symbol->second.value) : nullptr;
    };
    const Functions functions(names, address_of);
    auto** table = static_cast<void**>(address_of(names.table));
    if (!functions.is_whole() || table == nullptr) return;

    // The file may have been replaced since it was loaded, and then its addresses lead nowhere in particular.
    const std::span slots(table, symbols.at(names.table).size / sizeof(void*));
    if (slots.empty() || !plugin.contains(&slots.front()) || !plugin.contains(&slots.back())) return;
    const auto is_in_table = [&](std::string_view name) { return std::ranges::count(slots, address_of(name)) > 0; };
    if (!is_in_table(names.allocate) || !is_in_table(names.deallocate) || !is_in_table(names.allocated_size)) return;
    for (void*& slot : slots) Hooks<PoolKind::jax>::hook(plugin, &slot, functions);
}

}  // namespace

void hook_bfc_pool(Modules all, const Module& module) {
    const std::string_view name = file_name(module.name());
    if (contains(name, "tensorflow")) hook_tensorflow(all, module);
    if (name.starts_with("xla_cuda_plugin") || name.starts_with("pjrt_c_api_gpu_plugin")) hook_jax(module);
}

}  // namespace cuguard::shim
