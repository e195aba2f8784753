#include "shim/interpose/entry.hpp"

#include <atomic>

#include "shim/interpose/arch/wrapper_count.hpp"
#include "shim/interpose/handed_out.hpp"
#include "shim/interpose/listener.hpp"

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

constexpr const char* name_at(size_t index) {
    return index < call_count ? call_table[index].name : resolver_names[index - call_count];
}

// Every dlsym in the process asks whether its name is ours, so names are found by a hash of a few letters.
constexpr size_t bucket_count = 2048;
constexpr size_t shortest_name = 5;

constexpr size_t bucket_of(const char* name, size_t length) {
    const auto letter = [&](size_t at) { return static_cast<size_t>(static_cast<uint8_t>(name[at])); };
    return (length * 331 + letter(length - 1) * 97 + letter(length - 4) * 29 + letter(length / 2) * 7 + letter(4)) %
           bucket_count;
}

constexpr auto buckets = [] {
    std::array<uint8_t, bucket_count> indices{};
    indices.fill(entry_count);
    for (size_t index = 0; index < entry_count; ++index) {
        size_t bucket = bucket_of(name_at(index), std::string_view(name_at(index)).size());
        while (indices[bucket] != entry_count) bucket = (bucket + 1) % bucket_count;
        indices[bucket] = static_cast<uint8_t>(index);
    }
    return indices;
}();

/// Which of `stubs` starts at `address`.
template <size_t count, size_t size>
std::optional<size_t> index_in(char (&stubs)[count][size], const void* address) {
    const uintptr_t offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(stubs);
    return offset < sizeof stubs && offset % size == 0 ? std::optional(offset / size) : std::nullopt;
}

}  // namespace

Entry find_entry(const char* name) {
    const bool has_our_prefix =
        name != nullptr && ((name[0] == 'c' && name[1] == 'u') || (name[0] == 'n' && name[1] == 'c'));
    const size_t length = has_our_prefix ? std::strlen(name) : 0;
    if (length < shortest_name) return Entry::count;
    for (size_t bucket = bucket_of(name, length); buckets[bucket] != entry_count;
         bucket = (bucket + 1) % buckets.size()) {
        if (std::strcmp(name, name_at(buckets[bucket])) == 0) return static_cast<Entry>(buckets[bucket]);
    }
    return Entry::count;
}

const char* name_of(Entry entry) { return name_at(static_cast<size_t>(entry)); }

void* hook_of(Entry entry) {
    switch (entry) {
        // NOLINTBEGIN(bugprone-branch-clone)
#define CUGUARD_RESOLVER(name, hook) \
    case Entry::name: return reinterpret_cast<void*>(hook);
#include "shim/interpose/resolvers.def"
        // NOLINTEND(bugprone-branch-clone)
        default: return listener::hook_of(static_cast<CallId>(entry));
    }
}

void* wrap(Entry entry, void* target) {
    if (target == nullptr || unwrap(target) != nullptr || listener::is_disabled()) return target;
    notice_function(entry, target);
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
