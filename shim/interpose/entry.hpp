// An entry is a hooked CUDA name: a row of calls.def or, after those, of resolvers.def.
#pragma once

#include <bit>

#include "tracer/calls/table.hpp"

namespace cuguard::shim {

enum class Entry : uint32_t {
    last_call = call_count - 1,
#define CUGUARD_RESOLVER(name, hook) name,
#include "shim/interpose/resolvers.def"
    count
};
constexpr size_t entry_count = static_cast<size_t>(Entry::count);

constexpr Entry entry_of(CallId id) { return static_cast<Entry>(id); }
constexpr bool is_call(Entry entry) { return entry <= Entry::last_call; }

/// Entry::count if the name, which may be null, is not hooked.
Entry find_entry(const char* name);
inline bool is_hooked(const char* name) { return find_entry(name) != Entry::count; }
const char* name_of(Entry entry);

/// The real function behind a hook, in the form in which entries.S passes it.
using Target = double;
template <class Function = void*>
Function unpack(Target target) {
    return std::bit_cast<Function>(target);
}

/// A router's answer to entries.S.
struct Route {
    void* destination;
    void* target;
};

/// The function that takes the entry's arguments and a Target.
void* hook_of(Entry entry);

/// A function that acts as `target` does, through the entry's hook. The same target always gets the same wrapper.
/// Gives back `target` itself if it is null or a wrapper already, or if cuguard is disabled.
void* wrap(Entry entry, void* target);
/// The target behind a wrapper, or null if `address` is not one.
void* unwrap(const void* address);

void* export_of(Entry entry);
/// The entry whose export `address` is.
std::optional<Entry> exported_entry(const void* address);

// The hooks of resolvers.def. Callers pass three to five arguments; all five registers are passed on.
int driver_resolver(const char* name, void** function, uint64_t version, uint64_t flags, uint64_t status,
                    Target target);
int runtime_resolver(const char* name, void** function, uint64_t third, uint64_t fourth, uint64_t fifth, Target target);

}  // namespace cuguard::shim
