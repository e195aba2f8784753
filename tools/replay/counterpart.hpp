// Which call gives back what another has made.
#pragma once

#include "tracer/calls/table.hpp"

namespace cuguard::replaying {

constexpr std::optional<Effect> undoing(Effect effect) {
    switch (effect) {
        case Effect::allocate: return Effect::free;
        case Effect::create: return Effect::destroy;
        case Effect::create_pool: return Effect::destroy_pool;
        default: return std::nullopt;
    }
}

/// Whether a free for one kind of memory takes another. Managed memory has no free of its own.
constexpr bool frees(Space free, Space made) {
    return free == made || (free == Space::linear && made == Space::managed);
}

/// The call that undoes an allocation, a create or the making of a pool. Empty for any other call.
///
/// An API may have several frees for one kind of memory, so calls.def lists each after the calls that it serves.
constexpr std::optional<CallId> counterpart(CallId id) {
    const CallInfo& made = info(id);
    for (auto index = static_cast<size_t>(id); index < call_count; ++index) {
        const CallInfo& row = call_table[index];
        if (row.api == made.api && row.effect == undoing(made.effect) && frees(row.space, made.space)) {
            return static_cast<CallId>(index);
        }
    }
    return std::nullopt;
}

constexpr bool all_that_is_made_can_be_undone() {
    for (size_t index = 0; index < call_count; ++index) {
        const auto id = static_cast<CallId>(index);
        if (undoing(info(id).effect) && !counterpart(id)) return false;
    }
    return true;
}
static_assert(all_that_is_made_can_be_undone(), "a row of calls.def has no counterpart after it");

}  // namespace cuguard::replaying
