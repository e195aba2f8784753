#include "shim/interpose/entry.hpp"

#include <atomic>

#include "shim/interpose/wrapper_count.hpp"
#include "shim/startup.hpp"

namespace cuguard::shim {

struct alignas(32) WrapperSlot {
    std::atomic<void*> target;
    std::atomic<void*> hook;
    std::atomic<uintptr_t> key;
};

extern "C" {
[[gnu::visibility("hidden")]] extern char cuguard_exports[entry_count][32];
[[gnu::visibility("hidden")]] extern char cuguard_wrappers[CUGUARD_WRAPPER_COUNT][16];
constinit WrapperSlot cuguard_wrapper_slots[CUGUARD_WRAPPER_COUNT];
}

namespace {

constexpr char resolver_names[][40] = {
#define CUGUARD_RESOLVER(name, hook) #name,
#include "shim/interpose/resolvers.def"
};

/// Which of `stubs` starts at `address`.
template <size_t count, size_t size>
std::optional<size_t> index_in(char (&stubs)[count][size], const void* address) {
    const uintptr_t offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(stubs);
    return offset < sizeof stubs && offset % size == 0 ? std::optional(offset / size) : std::nullopt;
}

}  // namespace

std::optional<Entry> find_entry(std::string_view name) {
    if (const auto id = find_call(name)) return entry_of(*id);
    if (!name.starts_with("cuGetP") && !name.starts_with("cudaGetDr")) return std::nullopt;
    const auto* found = std::ranges::find_if(resolver_names, [&](const char* known) { return name == known; });
    if (found == std::end(resolver_names)) return std::nullopt;
    return static_cast<Entry>(call_count + (found - resolver_names));
}

const char* name_of(Entry entry) {
    const auto index = static_cast<size_t>(entry);
    return is_call(entry) ? call_table[index].name : resolver_names[index - call_count];
}

void* hook_of(Entry entry) {
    switch (entry) {
        // NOLINTBEGIN(bugprone-branch-clone)
#define CUGUARD_RESOLVER(name, hook) \
    case Entry::name: return reinterpret_cast<void*>(hook);
#include "shim/interpose/resolvers.def"
        // NOLINTEND(bugprone-branch-clone)
        default: return call_hook(static_cast<CallId>(entry));
    }
}

void* wrap(Entry entry, void* target) {
    if (target == nullptr || unwrap(target) != nullptr || settings().disable) return target;
    const uintptr_t key = reinterpret_cast<uintptr_t>(target) << 8 | static_cast<uint8_t>(entry);
    const size_t home = key * 0x9e3779b97f4a7c15 >> 32;
    for (size_t step = 0; step < CUGUARD_WRAPPER_COUNT; ++step) {
        const size_t index = (home + step) % CUGUARD_WRAPPER_COUNT;
        WrapperSlot& slot = cuguard_wrapper_slots[index];
        uintptr_t holder = 0;
        if (!slot.key.compare_exchange_strong(holder, key) && holder != key) continue;
        // Whoever finds the slot fills it too, in case its claimer has not got that far.
        slot.target = target;
        slot.hook = hook_of(entry);
        return cuguard_wrappers[index];
    }
    return target;
}

void* unwrap(const void* address) {
    const auto index = index_in(cuguard_wrappers, address);
    return index ? cuguard_wrapper_slots[*index].target.load() : nullptr;
}

void* export_of(Entry entry) { return cuguard_exports[static_cast<size_t>(entry)]; }

std::optional<Entry> exported_entry(const void* address) {
    const auto index = index_in(cuguard_exports, address);
    return index ? std::optional(static_cast<Entry>(*index)) : std::nullopt;
}

}  // namespace cuguard::shim
