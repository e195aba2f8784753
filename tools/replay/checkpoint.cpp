#include "tools/replay/checkpoint.hpp"

#include <ranges>
#include <set>

#include "tools/replay/cuda.hpp"

namespace cuguard::replaying {
namespace {

using Play = std::function<void(const Call&)>;

int possible_device(int device) { return std::clamp(device, 0, Ledger::most_devices - 1); }

/// The ledger marks what has no context of its own with 0 or 1.
Call call_at(const Ledger& ledger, CallId id, uint64_t object, int device, uint64_t context = 0) {
    if (context <= 1) {
        const auto primary = ledger.primary_contexts.find(device);
        context = primary != ledger.primary_contexts.end() && primary->second != 0 ? primary->second : device + 1;
    }
    Call call{.id = id, .place = {.device = device, .context = context}};
    set(call, Role::object, object);
    set(call, Role::device, device);
    set(call, Role::location, 1);
    // The first member of a handle's or a pool's properties is its type, and the only one there is is 1.
    if (call.info().has(Role::location)) call.values[call.info().index(Role::location) - 2] = 1;
    return call;
}

int first_device(const Ledger& ledger) {
    return ledger.primary_contexts.empty() ? 0 : possible_device(ledger.primary_contexts.begin()->first);
}

/// The ledger keeps a size and no shape, so each kind of memory is made by its plainest call.
void restore(const Ledger& ledger, uint64_t object, const Allocation& allocation, const Play& play) {
    const Site* site = allocation.site != Allocation::uncounted ? &ledger.sites[allocation.site] : nullptr;
    const CallInfo& row = info(allocation.call);
    if (row.effect != Effect::allocate || (site != nullptr && !site->is_programs_own())) return;
    const CallId id = row.space == Space::array    ? CallId::cuArrayCreate_v2
                      : row.space == Space::linear ? CallId::cuMemAlloc_v2
                      : row.space == Space::pooled ? CallId::cuMemAllocAsync
                                                   : allocation.call;
    Call call = call_at(ledger, id, object, site != nullptr ? site->device : first_device(ledger), allocation.context);
    call.stack = site != nullptr ? site->stack : 0;
    set(call, Role::bytes, allocation.bytes);
    if (site == nullptr) set(call, Role::location, 2);
    if (row.space == Space::managed) call.values[call.info().index(Role::bytes) + 1] = 1;  // attached globally
    if (row.space == Space::array) {
        uint64_t height = 1;
        while (allocation.bytes % (2 * height) == 0 && 4 * height < allocation.bytes / height) height *= 2;
        set(call, Role::width, allocation.bytes / height);
        set(call, Role::height, height);
        set(call, Role::format, 1);  // bytes
        set(call, Role::channels, 1);
    }
    play(call);
}

/// A VMM handle can be retained only through a mapping, so one that has none left gets one for a moment. This must come
/// before the other mappings, whose addresses it could take.
void restore_unmapped_references(const Ledger& ledger, const Play& play) {
    std::set<uint64_t> mapped;
    for (const auto& [address, mapping] : ledger.mappings) mapped.insert(mapping.handle);
    ledger.allocations[Ledger::vmm_handles].for_each([&](uint64_t handle, const Allocation& allocation) {
        if (allocation.references <= 1 || mapped.contains(handle)) return;
        const auto play_on_handle = [&](CallId id) {
            Call call = call_at(ledger, id, handle, first_device(ledger));
            set(call, Role::bytes, allocation.bytes);
            play(call);
        };
        play_on_handle(CallId::cuMemMap);
        for (int held = 1; held < allocation.references; ++held) play_on_handle(CallId::cuMemRetainAllocationHandle);
        play_on_handle(CallId::cuMemUnmap);
    });
}

/// Maps each VMM handle, and then leaves it with as many references as it had.
void restore_mappings(const Ledger& ledger, const Play& play) {
    std::map<uint64_t, std::pair<uint64_t, int>> mapped;
    const int device = first_device(ledger);
    for (const auto& [address, mapping] : ledger.mappings) {
        Call call = call_at(ledger, CallId::cuMemMap, mapping.handle, device);
        set(call, Role::address, address);
        set(call, Role::bytes, mapping.bytes);
        play(call);
        mapped[mapping.handle] = {address, mapped[mapping.handle].second + 1};
    }
    for (const auto& [handle, where] : mapped) {
        const Allocation* allocation = ledger.allocations[Ledger::vmm_handles].find(handle);
        if (allocation == nullptr) continue;
        const int held = allocation->references - where.second;
        Call call =
            call_at(ledger, held > 0 ? CallId::cuMemRetainAllocationHandle : CallId::cuMemRelease, handle, device);
        set(call, Role::address, where.first);
        for (int times = held > 0 ? held - 1 : 1; times > 0; --times) play(call);
    }
}

/// A capture inside another call is not a step, and a checkpoint of format 1 names no thread or stream.
bool is_replayable(const Call& begin) {
    return begin.info().effect == Effect::begin_capture && begin.depth == 0 && begin.place.thread != 0;
}

/// The open capture that a stream-ordered allocation is taken to be a part of, or null.
const Call* capture_around(const Ledger& ledger, const Allocation& allocation) {
    if (info(allocation.call).space != Space::pooled || allocation.site == Allocation::uncounted) return nullptr;
    const int device = ledger.sites[allocation.site].device;
    for (const Call& begin : ledger.open_captures | std::views::reverse) {
        if (is_replayable(begin) && begin.end <= allocation.time && begin.device() == device) return &begin;
    }
    return nullptr;
}

/// The calls after the cut will end these captures, and may free what was allocated inside them, which a capture can
/// do only with memory of its own.
void restore_captures(const Ledger& ledger, const Play& play) {
    for (const Call& begin : ledger.open_captures) {
        if (!is_replayable(begin)) continue;
        play(begin);
        const Play on_its_stream = [&](Call call) {
            set(call, Role::stream, begin[Role::stream]);
            play(call);
        };
        ledger.allocations[Ledger::pointers].for_each([&](uint64_t object, const Allocation& allocation) {
            if (capture_around(ledger, allocation) == &begin) restore(ledger, object, allocation, on_its_stream);
        });
    }
}

}  // namespace

void calls_to_restore(const Ledger& ledger, const Play& play) {
    play({.id = CallId::cuInit});
    for (const auto& [key, context] : ledger.contexts) {
        if (context.is_primary) continue;
        Call call = call_at(ledger, CallId::cuCtxCreate_v2, key.address, possible_device(key.device));
        call.place = {};
        play(call);
    }
    for (const auto& [pool, device] : ledger.pools)
        play(call_at(ledger, CallId::cuMemPoolCreate, pool, possible_device(device)));
    for (const auto& [key, handle] : ledger.handles) {
        if (info(handle.call).effect != Effect::create) continue;
        const Site& site = ledger.sites[handle.site];
        // A plan's dimensions are gone.
        const CallId id = key.first == Api::cufft ? CallId::cufftCreate : handle.call;
        Call call = call_at(ledger, id, key.second, site.device, handle.context);
        call.stack = site.stack;
        play(call);
    }
    for (const Allocations& table : ledger.allocations) {
        table.for_each([&](uint64_t object, const Allocation& allocation) {
            if (capture_around(ledger, allocation) == nullptr) restore(ledger, object, allocation, play);
        });
    }
    restore_unmapped_references(ledger, play);
    restore_mappings(ledger, play);
    restore_captures(ledger, play);
}

}  // namespace cuguard::replaying
