#include "tracer/state/ledger.hpp"

#include <set>

#include "tracer/base/units.hpp"
#include "tracer/calls/status.hpp"

namespace cuguard {
namespace {

constexpr uint64_t less(uint64_t a, uint64_t b) { return a > b ? a - b : 0; }

uint64_t key_of(const Site& site) {
    return uint64_t{site.stack} << 32 | static_cast<uint64_t>(site.device) << 16 |
           static_cast<uint64_t>(site.owner) << 1 | uint64_t{site.handles};
}

ContextKey context_of(const Call& call) {
    return {call.device(), std::max(call.place.context, Ledger::unknown_context)};
}

/// The stream that a call names, with its thread if each thread has a stream of that name.
std::pair<uint64_t, uint32_t> stream_of(const Call& call) {
    constexpr uint64_t per_thread_stream = 2;
    const uint64_t stream = call[Role::stream];
    if (stream == 0 || stream == per_thread_stream) return {per_thread_stream, call.place.thread};
    return {stream, 0};
}

/// A pool may be built of many VMM chunks, so those that one site makes one after another count as one block.
Block extend_run(Gpu& card, const Block& chunk) {
    if (card.run.bytes == 0 || card.run.site != chunk.site) card.run = {.site = chunk.site, .time = chunk.time};
    card.run.bytes += chunk.bytes;
    return card.run.bytes > chunk.bytes ? card.run : chunk;
}

void shorten_run(Block& run, const Allocation& chunk) {
    const bool is_member = run.object == 0 && run.site == chunk.site && chunk.time >= run.time;
    if (is_member) run.bytes = less(run.bytes, chunk.bytes);
}

}  // namespace

Gpu& Ledger::gpu(int device) {
    if (static_cast<size_t>(device) >= gpus.size()) [[unlikely]] {
        if (device < 0 || device >= most_devices) throw InputError("it is damaged: it names an impossible GPU");
        gpus.resize(device + 1);
    }
    return gpus[device];
}

const Gpu& Ledger::gpu_or_blank(int device) const {
    static constexpr Gpu blank;
    return static_cast<size_t>(device) < gpus.size() ? gpus[device] : blank;
}

int Ledger::device_of(const Call& call) const {
    if (call[Role::pool] != 0) {
        if (const auto pool = pools.find(call[Role::pool]); pool != pools.end()) return pool->second;
    }
    return call.device();
}

bool Ledger::is_first_handle(const Call& create) const {
    const auto context = contexts.find(context_of(create));
    return context == contexts.end() || !context->second.started_libraries[static_cast<size_t>(create.info().api)];
}

void Ledger::apply(const Call& call) {
    const Effect effect = call.info().effect;
    if (effect == Effect::create) track_create(call);
    if (!call.is(Call::layered) && !call.is(Call::started)) {
        if (call.status == 0) apply_success(call);
        if (effect == Effect::end_capture && ends_capture(call.status)) end_capture(call);
    }
    // Inside a create, the card has already paid for a handle that the ledger has yet to hear of.
    if (call.memory.total != 0 && call.place.device != no_device && call.depth == 0) {
        take_reading(call.place.device, call.memory.total, call.memory.free_after);
    }
}

[[gnu::always_inline]] inline void Ledger::apply_success(const Call& call) {
    const CallInfo& row = call.info();
    const uint64_t object = call[Role::object];
    switch (row.effect) {
        case Effect::allocate: allocate(call); break;
        case Effect::free: free(row.space, object, call.start); break;
        case Effect::retain:
        case Effect::import:
        case Effect::map: add_reference(call); break;
        case Effect::unmap: unmap(call[Role::address], call.bytes()); break;
        case Effect::create: add_handle(call); break;
        case Effect::destroy: drop_handle({row.api, object}); break;
        case Effect::create_pool: pools[object] = call.device(); break;
        case Effect::destroy_pool: pools.erase(object); break;
        case Effect::begin_capture: open_captures.push_back(call); break;
        case Effect::open_context: contexts[{call.device(), object}] = {.is_primary = false}; break;
        case Effect::retain_context: primary_contexts[call.device()] = object; break;
        case Effect::reset_device: end_primary_context(call.device()); break;
        case Effect::close_context: end_contexts([&](ContextKey key) { return key.address == object; }); break;
        case Effect::query:
            // If the answer was lowered, the card's own figures are beside it instead.
            if (call.memory.total == 0 && call[Role::total] != 0) {
                take_reading(call.device(), call[Role::total],
                             row.has(Role::free) ? call[Role::free] : Memory::unknown);
            }
            break;
        default: break;
    }
}

void Ledger::take_reading(int device, uint64_t total, uint64_t free) {
    Gpu& card = gpu(device);
    card.total = total;
    if (free == Memory::unknown) return;
    card.remainder = less(total, free + card.live_bytes + card.hidden_handle_bytes);
    if (card.live_bytes != card.peak_bytes || card.remainder_at_peak == card.remainder) return;
    // What a destroyed handle left behind is now in the remainder, but the peak has it in that handle's cost.
    const auto lost_handles = [&](const Site& site) {
        return site.handles && site.device == device && at_peak(site).count > site.live.count;
    };
    if (std::ranges::none_of(sites, lost_handles)) card.remainder_at_peak = card.remainder;
}

// Sites

uint32_t Ledger::site_for(const Site& key) {
    const auto [found, added] = site_index_.try_emplace(key_of(key), static_cast<uint32_t>(sites.size()));
    if (added) sites.push_back(key);
    return found->second;
}

/// Copying every site at each new peak would make a rising peak slow. So peaks are numbered, and a site saves its share
/// only when it first changes after one. A site that has not changed since the last peak still holds its share.
Site& Ledger::change(uint32_t index) {
    Site& site = sites[index];
    const uint64_t latest_peak = gpus[site.device].peaks;
    if (site.peak != latest_peak) {
        site.before_change = site.live;
        site.peak = latest_peak;
    }
    return site;
}

// Allocations

Allocations& Ledger::table(Space space) {
    switch (space) {
        case Space::array: return allocations[arrays];
        case Space::host: return allocations[host_pointers];
        case Space::physical: return allocations[vmm_handles];
        default: return allocations[pointers];
    }
}

uint32_t Ledger::site_of_allocation(const Call& call, int device, uint64_t bytes) {
    if (device == no_device) return Allocation::uncounted;
    gpu(device);
    Site key{.stack = call.stack, .device = device};
    if (call.depth > 0 && !open_creates.empty() && !call.is(Call::injected)) {
        if (const auto open = open_creates.find(call.place.thread); open != open_creates.end()) {
            key.owner = open->second.front().info().api;
            allocated_inside[call.place.thread] += bytes;
        }
    }
    return site_for(key);
}

void Ledger::allocate(const Call& call) {
    const Space space = call.info().space;
    const uint64_t object = call[Role::object];
    if (object == 0) return;

    Allocation fresh{.bytes = call.bytes(), .time = call.end, .call = call.id};
    fresh.site = site_of_allocation(call, device_of(call), fresh.bytes);
    const bool outlives_context = space == Space::pooled || space == Space::physical;
    if (!outlives_context) fresh.context = std::max(call.place.context, unknown_context);

    // If the address is taken, another thread's free has let go of it, but has yet to return.
    table(space).put(object, fresh, [&](const Allocation& old) { credit(object, old); });
    debit(object, fresh);
}

void Ledger::debit(uint64_t object, const Allocation& allocation) {
    if (allocation.site == Allocation::uncounted) {
        host_bytes += allocation.bytes;
        host_peak_bytes = std::max(host_peak_bytes, host_bytes);
        return;
    }
    Site& site = change(allocation.site);
    Gpu& card = gpus[site.device];
    site.live.bytes += allocation.bytes;
    ++site.live.count;
    card.live_bytes += allocation.bytes;
    if (site.is_programs_own()) card.own_bytes += allocation.bytes;
    live_bytes += allocation.bytes;

    const Space space = info(allocation.call).space;
    card.uses_pools |= space == Space::pooled;
    Block block{allocation.bytes, allocation.site, object, allocation.time};
    if (space == Space::physical) block = extend_run(card, block);
    if (block.bytes >= card.largest.bytes && space != Space::managed) card.largest = block;

    peak_bytes = std::max(peak_bytes, live_bytes);
    if (card.live_bytes > card.peak_bytes) {
        card.peak_bytes = card.live_bytes;
        card.peak_time = allocation.time;
        card.remainder_at_peak = card.remainder;
        ++card.peaks;
    }
}

void Ledger::credit(uint64_t object, const Allocation& allocation) {
    if (allocation.site == Allocation::uncounted) {
        host_bytes -= allocation.bytes;
        return;
    }
    Site& site = change(allocation.site);
    Gpu& card = gpus[site.device];
    site.live.bytes -= allocation.bytes;
    --site.live.count;
    card.live_bytes -= allocation.bytes;
    if (site.is_programs_own()) card.own_bytes -= allocation.bytes;
    live_bytes -= allocation.bytes;

    if (card.largest.object == object) card.largest = {};
    if (info(allocation.call).space == Space::physical) {
        shorten_run(card.run, allocation);
        shorten_run(card.largest, allocation);
    }
}

void Ledger::free(Space space, uint64_t object, Ticks started) {
    const auto release = [&](Allocation& allocation) {
        const bool was_for_an_earlier_one = started < allocation.time;
        if (was_for_an_earlier_one || --allocation.references > 0) return false;
        credit(object, allocation);
        return true;
    };
    const bool found = table(space).change(object, release);
    // cudaFree also takes pinned host memory.
    if (!found && space == Space::linear) allocations[host_pointers].change(object, release);
}

/// VMM memory goes only when its handle, every retain of it and every mapping have gone.
void Ledger::add_reference(const Call& call) {
    const uint64_t handle = call[Role::object];
    const Effect effect = call.info().effect;
    const bool known = allocations[vmm_handles].change(handle, [](Allocation& allocation) {
        ++allocation.references;
        return false;
    });
    if (!known && effect == Effect::import) {
        allocations[vmm_handles].put(handle, {.time = call.end, .site = Allocation::uncounted, .call = call.id});
    }
    if (known && effect == Effect::map) {
        unmap(call[Role::address], 1);
        mappings[call[Role::address]] = {call.bytes(), handle};
    }
}

void Ledger::unmap(uint64_t address, uint64_t bytes) {
    auto mapping = mappings.lower_bound(address);
    for (; mapping != mappings.end() && mapping->first - address < bytes; mapping = mappings.erase(mapping)) {
        free(Space::physical, mapping->second.handle, UINT64_MAX);
    }
}

// Handles

void Ledger::track_create(const Call& call) {
    const uint32_t thread = call.place.thread;
    if (call.is(Call::started)) {
        if (open_creates[thread].empty()) allocated_inside[thread] = 0;
        open_creates[thread].push_back(call);
        return;
    }
    const auto open = open_creates.find(thread);
    if (open == open_creates.end() || call.is(Call::retried)) return;
    open->second.pop_back();
    if (!open->second.empty()) return;
    open_creates.erase(open);
    if (call.status != 0) allocated_inside.erase(thread);
}

void Ledger::add_handle(const Call& call) {
    const Api api = call.info().api;
    const ContextKey context = context_of(call);
    contexts[context].started_libraries.set(static_cast<size_t>(api));
    // A handle made inside another's create is part of that one's cost.
    if (open_creates.contains(call.place.thread)) return;
    const uint64_t inside = allocated_inside[call.place.thread];
    allocated_inside.erase(call.place.thread);
    const std::pair key(api, call[Role::object]);
    drop_handle(key);

    Gpu& card = gpu(context.device);
    const bool was_measured = call.memory.free_before != Memory::unknown;
    const uint64_t cost = was_measured ? call.memory.cost() : inside;
    const uint32_t index = site_for({.stack = call.stack, .device = context.device, .handles = true, .owner = api});
    const Handle handle{cost, less(cost, inside), context.address, index, call.id};
    handles[key] = handle;

    Site& site = change(index);
    site.live.bytes += cost;
    ++site.live.count;
    card.handle_bytes += cost;
    card.hidden_handle_bytes += handle.hidden;
    // The card is fuller now than at a peak of the same size.
    if (card.live_bytes == card.peak_bytes) ++card.peaks;
}

void Ledger::drop_handle(std::pair<Api, uint64_t> key) {
    const auto found = handles.find(key);
    if (found == handles.end()) return;
    const Handle& handle = found->second;
    Site& site = change(handle.site);
    site.live.bytes -= handle.cost;
    --site.live.count;
    gpus[site.device].handle_bytes -= handle.cost;
    gpus[site.device].hidden_handle_bytes -= handle.hidden;
    handles.erase(found);
}

// Captures and contexts

void Ledger::end_capture(const Call& call) {
    auto begun = std::ranges::find(open_captures, stream_of(call), stream_of);
    // A checkpoint of format 1 says how many were open, but not on which streams.
    const auto is_nameless = [](const Call& begin) { return begin.place.thread == 0; };
    if (begun == open_captures.end()) begun = std::ranges::find_if(open_captures, is_nameless);
    if (begun != open_captures.end()) open_captures.erase(begun);
}

void Ledger::end_contexts(const ContextTest& ends) {
    for (Allocations& table : allocations) {
        std::vector<uint64_t> gone;
        table.for_each([&](uint64_t object, const Allocation& allocation) {
            const int device = allocation.site == Allocation::uncounted ? no_device : sites[allocation.site].device;
            if (allocation.context != 0 && ends({device, allocation.context})) gone.push_back(object);
        });
        for (const uint64_t object : gone) {
            table.change(object, [&](const Allocation& allocation) {
                credit(object, allocation);
                return true;
            });
        }
    }
    for (auto entry = handles.begin(); entry != handles.end();) {
        const auto& [key, handle] = *entry++;
        if (ends({sites[handle.site].device, handle.context})) drop_handle(key);
    }
    std::erase_if(open_captures, [&](const Call& begin) { return ends(context_of(begin)); });
    std::erase_if(contexts, [&](const auto& entry) { return ends(entry.first); });
}

/// The primary context may have been retained out of sight, so it is known as any that the program did not make.
void Ledger::end_primary_context(int device) {
    std::set<uint64_t> made_by_program;
    for (const auto& [key, context] : contexts) {
        if (!context.is_primary) made_by_program.insert(key.address);
    }
    // Pinned host memory belongs to a context but to no GPU, so it goes by the context's address.
    const uint64_t primary = primary_contexts[device];
    end_contexts([&](ContextKey key) {
        const bool is_on_device = key.device == device || (key.device == no_device && key.address == primary);
        return is_on_device && !made_by_program.contains(key.address);
    });
}

void Ledger::finish_loading() {
    const auto require = [](bool condition) {
        if (!condition) throw InputError("it is damaged: its checkpoint contradicts itself");
    };
    require(gpus.size() <= most_devices);
    for (uint32_t index = 0; index < sites.size(); ++index) {
        const Site& site = sites[index];
        require(static_cast<size_t>(site.device) < gpus.size() && static_cast<size_t>(site.owner) < api_count);
        site_index_[key_of(site)] = index;
        if (site.handles) gpus[site.device].handle_bytes += site.live.bytes;
        if (site.is_programs_own()) gpus[site.device].own_bytes += site.live.bytes;
    }
    for (const Gpu& card : gpus) {
        require(card.largest.bytes == 0 || card.largest.site < sites.size());
        require(card.run.bytes == 0 || card.run.site < sites.size());
    }
    for (const Allocations& table : allocations) {
        table.for_each([&](uint64_t /*object*/, const Allocation& allocation) {
            require(allocation.site < sites.size() || allocation.site == Allocation::uncounted);
        });
    }
    for (const auto& [key, handle] : handles) {
        require(handle.site < sites.size() && static_cast<size_t>(key.first) < api_count);
    }
    for (const auto& [thread, creates] : open_creates) require(!creates.empty());
}

}  // namespace cuguard
