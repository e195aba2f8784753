// Reads a checkpoint of format 1, which was one structure, nested as that release's classes were.
#include "tracer/state/checkpoint.hpp"

namespace cuguard {
namespace {

/// Format 1 had no writer that could leave more open than this.
constexpr uint32_t most_captures = 1 << 16;

void load_tally(Loader& outer, Tally& tally) {
    outer.structure([&](Loader& io) { io(tally.bytes, tally.count); });
}

void load_block(Loader& outer, Block& block) {
    outer.structure([&](Loader& io) { io(block.bytes, block.site, block.object, block.time); });
}

void gpu_members(Loader& io, Gpu& gpu) {
    io(gpu.total, gpu.live_bytes, gpu.peak_bytes, gpu.peak_time, gpu.peaks, gpu.hidden_handle_bytes, gpu.remainder,
       gpu.remainder_at_peak);
    load_block(io, gpu.largest);
    load_block(io, gpu.run);
    io(gpu.uses_pools);
}

void site_members(Loader& io, Site& site) {
    io(site.stack, site.device, site.handles, site.owner);
    load_tally(io, site.live);
    load_tally(io, site.before_change);
    io(site.peak);
}

/// A map of structures. `members(io, key)` loads each.
template <class Key>
void load_map(Loader& outer, auto members) {
    outer.each([&] {
        const auto key = outer.take<Key>();
        outer.structure([&](Loader& io) { members(io, key); });
    });
}

void load_allocations(Loader& outer, Ledger& ledger) {
    size_t table = 0;
    outer.each([&] {
        if (table == ledger.allocations.size()) throw InputError("a record is damaged");
        load_map<uint64_t>(outer, [&](Loader& io, uint64_t object) {
            Allocation allocation;
            io(allocation.bytes, allocation.time, allocation.context, allocation.site, allocation.references);
            io.take<uint8_t>();  // how many frees were overdue, which the times tell as well
            io(allocation.call);
            ledger.allocations[table].put(object, allocation);
        });
        ++table;
    });
}

void ledger_members(Loader& io, Ledger& ledger) {
    io(ledger.live_bytes, ledger.peak_bytes, ledger.host_bytes, ledger.host_peak_bytes);
    io.list(ledger.gpus, gpu_members);
    io.list(ledger.sites, site_members);
    load_allocations(io, ledger);
    load_map<uint64_t>(io, [&](Loader& inner, uint64_t address) {
        Mapping& mapping = ledger.mappings[address];
        inner(mapping.bytes, mapping.handle);
    });
    load_map<std::pair<Api, uint64_t>>(io, [&](Loader& inner, std::pair<Api, uint64_t> key) {
        Handle& handle = ledger.handles[key];
        inner(handle.cost, handle.hidden, handle.context, handle.site, handle.call);
    });
    io(ledger.pools);
    for (const auto& [address, device] : io.take<std::map<uint64_t, int>>()) {
        ledger.contexts[{device, address}].is_primary = false;
    }
    io(ledger.primary_contexts, ledger.open_creates, ledger.allocated_inside);
}

void failure_members(Loader& io, Failure& failure) {
    io(failure.kind, failure.first, failure.call, failure.inner, failure.library, failure.message, failure.count,
       failure.recovered);
    io.structure([&](Loader& inner) { gpu_members(inner, failure.gpu); });
    io.list(failure.holdings, [](Loader& inner, Holding& holding) {
        inner(holding.site);
        load_tally(inner, holding.tally);
    });
    io(failure.open_captures);
    for (const Note& note : io.take<std::vector<Note>>()) {
        failure.evidence.add(note);
        failure.probed_at = note.time;
    }
}

void failures_members(Loader& io, State& state) {
    Failures& failures = state.failures;
    io.list(failures.list, failure_members);
    io(failures.init_status);
    load_map<uint32_t>(io, [&](Loader& inner, uint32_t id) {
        Failures::Thread& thread = failures.threads[id];
        inner(thread.inner, thread.last, thread.probed);
    });
    // It says how many captures are open, but not on which streams.
    const uint32_t captures = std::min(io.take<uint32_t>(), most_captures);
    state.ledger.open_captures.assign(captures, Call{.id = CallId::cuStreamBeginCapture});
}

void load_facts(Loader& io, State& state) {
    for (const auto& [id, module] : io.take<std::map<uint32_t, Note>>()) state.apply(module);
    for (const auto& [ordinal, note] : io.take<std::map<int, Note>>()) {
        if (const auto device = from_note<fact::Device>(note)) state.devices[ordinal] = *device;
    }
    load_map<std::string>(io, [&](Loader& inner, const std::string& kind) {
        Intervention& done = state.interventions[kind];
        done.first = or_blank(from_note<fact::Intervention>(inner.take<Note>()));
        inner(done.count);
    });
    io(state.told);
    for (const Note& spot : io.take<std::vector<Note>>()) state.apply(spot);
}

}  // namespace

void load_checkpoint_of_format_1(std::span<const uint8_t> bytes, State& state) {
    Loader(bytes).structure([&](Loader& io) {
        io.structure([&](Loader& process) {
            state.apply(process.take<Note>());
            state.apply(process.take<Note>());
        });
        io.structure([&](Loader& inner) { ledger_members(inner, state.ledger); });
        io.structure([&](Loader& inner) { failures_members(inner, state); });
        io(state.calls, state.last_time);
        load_map<uint32_t>(io, [&](Loader& inner, uint32_t /*id*/) {
            Stack stack;
            load_whole_stack(inner, stack);
            state.add_whole_stack(stack);
        });
        load_facts(io, state);
    });
}

}  // namespace cuguard
