// Each list of members here is part of format 2. A list may gain members at its end, and there may be new kinds of
// entry, but nothing that has been released may go or move.
#include "tracer/state/checkpoint.hpp"

namespace cuguard {
namespace {

enum class Entry : uint8_t {
    totals = 1,
    note = 2,
    intervention = 3,
    told = 4,
    gpu = 5,
    context = 6,
    primary_context = 7,
    site = 8,
    allocation = 9,
    mapping = 10,
    handle = 11,
    pool = 12,
    capture = 13,
    creates = 14,
    failure = 15,
    thread = 16,
    latest_pool = 17,
};

// Lists that serve both for saving and for loading.

void totals_members(auto& io, auto& state) {
    io(state.calls, state.last_time, state.ledger.live_bytes, state.ledger.peak_bytes, state.ledger.host_bytes,
       state.ledger.host_peak_bytes, state.failures.init_status);
}

void gpu_members(auto& io, auto& gpu) {
    io(gpu.total, gpu.live_bytes, gpu.peak_bytes, gpu.peak_time, gpu.hidden_handle_bytes, gpu.remainder,
       gpu.remainder_at_peak, gpu.uses_pools);
    for (auto* block : {&gpu.largest, &gpu.run}) io(block->bytes, block->site, block->object, block->time);
}

void site_members(auto& io, auto& site, auto& at_peak) {
    io(site.stack, site.device, site.handles, site.owner, site.live.bytes, site.live.count, at_peak.bytes,
       at_peak.count);
}

void allocation_members(auto& io, auto& allocation) {
    io(allocation.bytes, allocation.time, allocation.context, allocation.site, allocation.references, allocation.call);
}

void handle_members(auto& io, auto& handle) {
    io(handle.cost, handle.hidden, handle.context, handle.site, handle.call);
}

void failure_members(auto& io, auto& failure, auto& evidence) {
    io(failure.kind, failure.first, failure.call, failure.inner, failure.library, failure.message, failure.count,
       failure.recovered, failure.open_captures, failure.probed_at, evidence);
    io.structure([&](auto& inner) { gpu_members(inner, failure.gpu); });
    io.list(failure.holdings, [](auto& inner, auto& held) { inner(held.site, held.tally.bytes, held.tally.count); });
    io(failure.absorbed, failure.pools);
}

void thread_members(auto& io, auto& thread) { io(thread.inner, thread.last, thread.probed); }

// Saving

void save_entry(Saver& saver, Entry kind, auto members) {
    saver(kind);
    saver.structure(members);
}

void save_values(Saver& saver, Entry kind, const auto&... values) {
    save_entry(saver, kind, [&](Saver& io) { io(values...); });
}

void save_facts(Saver& saver, const State& state) {
    save_values(saver, Entry::note, to_note(state.process.about));
    save_values(saver, Entry::note, to_note(state.process.environment));
    for (const auto& [ordinal, device] : state.devices) save_values(saver, Entry::note, to_note(device));
    for (const auto& [file, number] : state.cells) save_values(saver, Entry::note, to_note(fact::Cell{file, number}));
    for (const fact::BlindSpot& spot : state.blind_spots) save_values(saver, Entry::note, to_note(spot));
    for (const auto& [kind, done] : state.interventions) {
        save_values(saver, Entry::intervention, kind, done.first.text, done.count);
    }
    for (const auto& [cause, times] : state.told) save_values(saver, Entry::told, cause, times);
}

void save_ledger(Saver& saver, const Ledger& ledger) {
    for (const Gpu& gpu : ledger.gpus) {
        save_entry(saver, Entry::gpu, [&](Saver& io) {
            io(&gpu - ledger.gpus.data());
            gpu_members(io, gpu);
        });
    }
    for (const auto& [key, context] : ledger.contexts) {
        save_values(saver, Entry::context, key.device, key.address, context.is_primary,
                    context.started_libraries.to_ullong());
    }
    for (const auto& primary : ledger.primary_contexts) save_values(saver, Entry::primary_context, primary);
    for (const Site& site : ledger.sites) {
        const Tally at_peak = ledger.at_peak(site);
        save_entry(saver, Entry::site, [&](Saver& io) { site_members(io, site, at_peak); });
    }
    for (const auto& [address, mapping] : ledger.mappings) {
        save_values(saver, Entry::mapping, address, mapping.bytes, mapping.handle);
    }
    for (const auto& handle : ledger.handles) {
        save_entry(saver, Entry::handle, [&](Saver& io) {
            io(handle.first);
            handle_members(io, handle.second);
        });
    }
    for (const auto& pool : ledger.pools) save_values(saver, Entry::pool, pool);
    for (const Call& begin : ledger.open_captures) save_values(saver, Entry::capture, begin);
    for (const auto& [thread, creates] : ledger.open_creates) {
        const auto inside = ledger.allocated_inside.find(thread);
        const uint64_t bytes = inside != ledger.allocated_inside.end() ? inside->second : 0;
        save_values(saver, Entry::creates, thread, bytes, creates);
    }
}

void save_failures(Saver& saver, const Failures& failures) {
    for (const Failure& failure : failures.list) {
        const std::vector<Note> evidence = failure.evidence.notes();
        save_entry(saver, Entry::failure, [&](Saver& io) { failure_members(io, failure, evidence); });
    }
    for (const auto& latest : failures.latest_pools) save_values(saver, Entry::latest_pool, latest);
    for (const auto& thread : failures.threads) {
        save_entry(saver, Entry::thread, [&](Saver& io) {
            io(thread.first);
            thread_members(io, thread.second);
        });
    }
}

// Loading

void load_intervention(Loader& io, State& state) {
    Intervention done;
    io(done.first.kind, done.first.text, done.count);
    state.interventions[done.first.kind] = done;
}

void load_context(Loader& io, Ledger& ledger) {
    ContextKey key;
    io(key.device, key.address);
    Context& context = ledger.contexts[key];
    io(context.is_primary);
    context.started_libraries = io.take<uint64_t>();
}

void load_allocation(Loader& io, Ledger& ledger) {
    const auto table = io.take<size_t>();
    const auto object = io.take<uint64_t>();
    Allocation allocation;
    allocation_members(io, allocation);
    if (table < ledger.allocations.size()) ledger.allocations[table].put(object, allocation);
}

void load_failure(Loader& io, Failures& failures) {
    Failure& failure = failures.list.emplace_back();
    std::vector<Note> evidence;
    failure_members(io, failure, evidence);
    for (const Note& note : evidence) failure.evidence.add(note);
}

void load_entry(Entry kind, Loader& io, State& state) {
    Ledger& ledger = state.ledger;
    switch (kind) {
        case Entry::totals: return totals_members(io, state);
        case Entry::note: return state.apply(io.take<Note>());
        case Entry::intervention: return load_intervention(io, state);
        case Entry::told: return io(state.told[io.take<std::string>()]);
        case Entry::gpu: return gpu_members(io, ledger.gpu(io.take<int>()));
        case Entry::context: return load_context(io, ledger);
        case Entry::primary_context: return io(ledger.primary_contexts[io.take<int>()]);
        case Entry::site: {
            // With no peak counted yet, `before_change` is the share of the latest.
            Site& site = ledger.sites.emplace_back();
            return site_members(io, site, site.before_change);
        }
        case Entry::allocation: return load_allocation(io, ledger);
        case Entry::mapping: {
            Mapping& mapping = ledger.mappings[io.take<uint64_t>()];
            return io(mapping.bytes, mapping.handle);
        }
        case Entry::handle: return handle_members(io, ledger.handles[io.take<std::pair<Api, uint64_t>>()]);
        case Entry::pool: return io(ledger.pools[io.take<uint64_t>()]);
        case Entry::capture: return io(ledger.open_captures.emplace_back());
        case Entry::creates: {
            const auto thread = io.take<uint32_t>();
            return io(ledger.allocated_inside[thread], ledger.open_creates[thread]);
        }
        case Entry::failure: return load_failure(io, state.failures);
        case Entry::latest_pool: return io(state.failures.latest_pools[io.take<uint32_t>()]);
        case Entry::thread: return thread_members(io, state.failures.threads[io.take<uint32_t>()]);
    }
    // Any other kind is a later release's, and is skipped.
}

}  // namespace

CheckpointWriter::CheckpointWriter(State& state) : ledger_(state.ledger) {
    save_entry(saver_, Entry::totals, [&](Saver& io) { totals_members(io, state); });
    save_facts(saver_, state);
    save_ledger(saver_, state.ledger);
    save_failures(saver_, state.failures);
    summary_bytes_ = saver_.bytes().size();

    for (size_t table = 0; table < ledger_.allocations.size(); ++table) {
        ledger_.allocations[table].begin_snapshot([this, table](uint64_t object, const Allocation& allocation) {
            save_entry(saver_, Entry::allocation, [&](Saver& io) {
                io(table, object);
                allocation_members(io, allocation);
            });
        });
    }
}

bool CheckpointWriter::step() {
    return std::ranges::all_of(ledger_.allocations, [](Allocations& table) { return table.continue_snapshot(); });
}

void load_checkpoint(std::span<const uint8_t> bytes, State& state) {
    for (Loader entries(bytes); !entries.at_end();) {
        const auto kind = entries.take<Entry>();
        entries.structure([&](Loader& io) { load_entry(kind, io, state); });
    }
}

}  // namespace cuguard
