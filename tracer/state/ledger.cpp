#include "tracer/state/ledger.hpp"

#include "tracer/base/units.hpp"

namespace cuguard {
namespace {

constexpr uint64_t less(uint64_t a, uint64_t b) { return a > b ? a - b : 0; }

uint64_t key_of(const Site& site) {
    return uint64_t{site.stack} << 32 | static_cast<uint64_t>(site.device) << 16 |
           static_cast<uint64_t>(site.owner) << 1 | uint64_t{site.handles};
}

}  // namespace

Gpu& Ledger::gpu(int device) {
    if (static_cast<size_t>(device) >= gpus.size()) [[unlikely]] {
        if (device < 0 || device >= most_devices) throw InputError("it is damaged: it names an impossible GPU");
        gpus.resize(device + 1);
    }
    return gpus[device];
}

Ledger::Allocations& Ledger::table(Space space) {
    return allocations[space == Space::array ? 1 : space == Space::host ? 2 : space == Space::physical ? 3 : 0];
}

uint32_t Ledger::site_for(const Site& key) {
    const auto [found, added] = site_index_.try_emplace(key_of(key), static_cast<uint32_t>(sites.size()));
    if (added) sites.push_back(key);
    return found->second;
}

/// A site's share of the peak is saved when it first changes after one, so that a rising peak costs nothing.
Site& Ledger::change(uint32_t index) {
    Site& site = sites[index];
    const uint64_t peak = gpus[site.device].peaks;
    if (std::exchange(site.peak, peak) != peak) site.before_change = site.live;
    return site;
}

void Ledger::apply(const Call& call) {
    const CallInfo& row = call.info();
    if (row.effect == Effect::create) track_create(call);
    if (call.status == 0 && !call.is(Call::layered) && !call.is(Call::started)) {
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
            case Effect::open_context: contexts[object] = call.device(); break;
            case Effect::retain_context: primary_contexts[call.device()] = object; break;
            case Effect::reset_device: end_primary_context(call.device()); break;
            case Effect::close_context:
                contexts.erase(object);
                end_contexts([&](uint64_t context, int) { return context == object; });
                break;
            case Effect::query:
                if (call.memory.total == 0 && call[Role::total] != 0) {
                    take_reading(call.device(), call[Role::total],
                                 row.has(Role::free) ? call[Role::free] : Memory::unknown);
                }
                break;
            default: break;
        }
    }
    // Inside a create, the card has already paid for a handle that the ledger has yet to hear of.
    if (call.memory.total != 0 && call.place.device != no_device && call.depth == 0) {
        take_reading(call.place.device, call.memory.total, call.memory.free_after);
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

void Ledger::allocate(const Call& call) {
    const Space space = call.info().space;
    const uint64_t object = call[Role::object];
    if (object == 0) return;
    const int device = device_of(call);

    // Pooled and VMM memory outlives its context. Context 1 stands for one that could not be asked for.
    const bool outlives_context = space == Space::pooled || space == Space::physical;
    Allocation fresh{.bytes = call.bytes(),
                     .time = call.end,
                     .context = outlives_context ? 0 : std::max<uint64_t>(call.place.context, 1),
                     .site = Allocation::uncounted,
                     .call = call.id};
    const auto [entry, added] = table(space).try_emplace(object);
    if (!added) [[unlikely]] {
        // Another thread's free let go of this address, but has yet to return.
        credit(object, entry->second);
        fresh.overtaken = static_cast<uint8_t>(std::min(entry->second.overtaken + 1, UINT8_MAX));
    }
    if (device == no_device) {
        host_peak_bytes = std::max(host_peak_bytes, host_bytes += fresh.bytes);
        entry.value() = fresh;
        return;
    }

    Gpu& card = gpu(device);
    Site key{.stack = call.stack, .device = device};
    if (call.depth > 0 && !open_creates.empty() && !call.is(Call::injected)) {
        if (const auto open = open_creates.find(call.place.thread); open != open_creates.end()) {
            key.owner = open->second.front().info().api;
            allocated_inside_[call.place.thread] += fresh.bytes;
        }
    }
    fresh.site = site_for(key);
    entry.value() = fresh;
    Site& site = change(fresh.site);
    site.live.bytes += fresh.bytes;
    ++site.live.count;

    card.uses_pools |= space == Space::pooled;
    Block block{fresh.bytes, fresh.site, object, call.end};
    if (space == Space::physical) {
        if (card.run.bytes == 0 || card.run.site != fresh.site) card.run = {0, fresh.site, 0, call.end};
        card.run.bytes += fresh.bytes;
        if (card.run.bytes > fresh.bytes) block = card.run;
    }
    if (block.bytes >= card.largest.bytes && space != Space::managed) card.largest = block;

    peak_bytes = std::max(peak_bytes, live_bytes += fresh.bytes);
    card.live_bytes += fresh.bytes;
    if (card.live_bytes > card.peak_bytes) {
        card.peak_bytes = card.live_bytes;
        card.peak_time = call.end;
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
    live_bytes -= allocation.bytes;
    if (card.largest.object == object) card.largest = {};
    if (info(allocation.call).space != Space::physical) return;
    for (Block* run : {&card.run, &card.largest}) {
        const bool member = run->object == 0 && run->site == allocation.site && allocation.time >= run->time;
        if (member) run->bytes = less(run->bytes, allocation.bytes);
    }
}

void Ledger::free(Space space, uint64_t object, Ticks started) {
    Allocations* from = &table(space);
    auto entry = from->find(object);
    if (entry == from->end()) {
        // cudaFree also takes pinned host memory.
        if (space != Space::linear || host_bytes == 0) return;
        from = &table(Space::host);
        entry = from->find(object);
        if (entry == from->end()) return;
    }
    Allocation& allocation = entry.value();
    if (allocation.overtaken > 0 && started < allocation.time) {
        --allocation.overtaken;
    } else if (--allocation.references == 0) {
        credit(object, allocation);
#ifdef TSL_RH_VERSION_MAJOR
        from->erase_fast(entry);
#else  // Debian 12 has a robin-map from before both
        from->erase(entry->first);
#endif
    }
}

/// VMM memory goes only when its handle, every retain of it and every mapping have gone.
void Ledger::add_reference(const Call& call) {
    const uint64_t handle = call[Role::object];
    Allocations& physical = table(Space::physical);
    if (const auto entry = physical.find(handle); entry != physical.end()) {
        ++entry.value().references;
    } else if (call.info().effect == Effect::import) {
        physical[handle] = {.time = call.end, .site = Allocation::uncounted, .call = call.id};
    } else {
        return;
    }
    if (call.info().effect != Effect::map) return;
    unmap(call[Role::address], 1);
    mappings[call[Role::address]] = {call.bytes(), handle};
}

void Ledger::unmap(uint64_t address, uint64_t bytes) {
    auto mapping = mappings.lower_bound(address);
    for (; mapping != mappings.end() && mapping->first - address < bytes; mapping = mappings.erase(mapping)) {
        free(Space::physical, mapping->second.handle, UINT64_MAX);
    }
}

void Ledger::track_create(const Call& call) {
    const uint32_t thread = call.place.thread;
    if (call.is(Call::started)) {
        if (open_creates[thread].empty()) allocated_inside_[thread] = 0;
        open_creates[thread].push_back(call);
    } else if (const auto open = open_creates.find(thread); open != open_creates.end() && !call.is(Call::retried)) {
        open->second.pop_back();
        if (open->second.empty()) open_creates.erase(open);
    }
}

void Ledger::add_handle(const Call& call) {
    // A handle made inside another's create is part of that one's cost.
    if (open_creates.contains(call.place.thread)) return;
    const uint64_t inside = allocated_inside_[call.place.thread];
    allocated_inside_.erase(call.place.thread);
    const std::pair key(call.info().api, call[Role::object]);
    drop_handle(key);

    Gpu& card = gpu(call.device());
    const uint64_t cost = call.memory.free_before == Memory::unknown ? inside : call.memory.cost();
    const Handle& handle = handles[key] = {
        .cost = cost,
        .hidden = less(cost, inside),
        .context = std::max<uint64_t>(call.place.context, 1),
        .site = site_for({.stack = call.stack, .device = call.device(), .handles = true, .owner = key.first}),
        .call = call.id};
    Site& site = change(handle.site);
    site.live.bytes += cost;
    ++site.live.count;
    card.hidden_handle_bytes += handle.hidden;
    // The card is fuller now than at a peak of the same size.
    if (card.live_bytes == card.peak_bytes) ++card.peaks;
}

void Ledger::drop_handle(std::pair<Api, uint64_t> key) {
    const auto found = handles.find(key);
    if (found == handles.end()) return;
    Site& site = change(found->second.site);
    site.live.bytes -= found->second.cost;
    --site.live.count;
    gpus[site.device].hidden_handle_bytes -= found->second.hidden;
    handles.erase(found);
}

void Ledger::end_contexts(const auto& ends) {
    for (Allocations& from : allocations) {
        for (auto entry = from.begin(); entry != from.end();) {
            const Allocation& allocation = entry->second;
            const int device = allocation.site == Allocation::uncounted ? no_device : sites[allocation.site].device;
            const bool gone = allocation.context != 0 && ends(allocation.context, device);
            if (gone) credit(entry->first, allocation);
            entry = gone ? from.erase(entry) : std::next(entry);
        }
    }
    for (auto entry = handles.begin(); entry != handles.end();) {
        const auto& [key, handle] = *entry++;
        if (ends(handle.context, sites[handle.site].device)) drop_handle(key);
    }
}

void Ledger::end_primary_context(int device) {
    // Pinned host memory belongs to a context but to no GPU, so it goes by the context's address.
    const uint64_t primary = primary_contexts[device];
    end_contexts(
        [&](uint64_t context, int on) { return !contexts.contains(context) && (on == device || context == primary); });
}

void Ledger::validate() {
    bool sound = gpus.size() <= most_devices;
    for (const Site& site : sites) {
        sound &= static_cast<size_t>(site.device) < gpus.size() && static_cast<size_t>(site.owner) < api_count;
        site_index_[key_of(site)] = static_cast<uint32_t>(&site - sites.data());
    }
    for (const Gpu& card : gpus) sound &= card.largest.bytes == 0 || card.largest.site < sites.size();
    for (const Allocations& from : allocations) {
        for (const auto& [object, entry] : from) sound &= entry.site < sites.size() || entry.site == entry.uncounted;
    }
    for (const auto& [key, handle] : handles) sound &= handle.site < sites.size();
    for (const auto& [thread, creates] : open_creates) sound &= !creates.empty();
    if (!sound) throw InputError("it is damaged: its checkpoint contradicts itself");
}

}  // namespace cuguard
