#include "tracer/state/state.hpp"

#include "tracer/state/checkpoint.hpp"
#include "tracer/trace/board.hpp"

namespace cuguard {

/// A report names only a few.
constexpr size_t most_blind_spots = 16;

State::State(Reader& reader) {
    if (reader.header().version == 1) {
        load_checkpoint_of_format_1(reader.checkpoint(), *this);
    } else {
        load_checkpoint(reader.checkpoint(), *this);
    }
    ledger.finish_loading();
    failures.finish_loading(ledger);
    while (const Event* definition = reader.next_definition()) apply(*definition);
    board_ = read_board(reader.board());
    std::ranges::for_each(board_, check);
    process.header = reader.header();
    dropped_calls = calls;
}

void State::apply_other(const Event& event) {
    switch (event.kind) {
        case Event::Kind::stack_piece: stacks.add(event.piece); break;
        case Event::Kind::whole_stack: add_whole_stack(event.stack); break;
        case Event::Kind::note: apply(event.note); break;
        case Event::Kind::pool_sample: failures.apply(event.sample); break;
        case Event::Kind::pool_snapshot:
            if (event.snapshot.pool.id >= most_pools) throw InputError("it is damaged: it names an impossible pool");
            failures.latest_pools[event.snapshot.pool.id] = examine(*this, event.snapshot);
            break;
        case Event::Kind::call:
        case Event::Kind::tensor: break;
    }
}

std::vector<PoolSummary> State::pools() const {
    std::vector<PoolSummary> current = board_;
    for (PoolSummary& pool : current) pool.reserved = still_reserved(*this, pool);
    return current;
}

void State::add_whole_stack(const Stack& stack) {
    std::vector<StackPiece> gained;
    whole_stacks_.intern(stack, stacks, gained);
}

void State::apply(const Note& note) {
    if (const auto about = from_note<fact::Process>(note)) {
        process.about = *about;
    } else if (const auto environment = from_note<fact::Environment>(note)) {
        process.environment = *environment;
    } else if (const auto module = from_note<fact::Module>(note)) {
        modules[module->id] = *module;
    } else if (const auto cell = from_note<fact::Cell>(note)) {
        cells[cell->file] = cell->number;
    } else if (const auto device = from_note<fact::Device>(note)) {
        devices[device->device] = *device;
        ledger.gpu(device->device).total = device->total;
    } else if (const auto ended = from_note<fact::ContextEnded>(note)) {
        ledger.end_primary_context(ended->device);
    } else if (const auto intervention = from_note<fact::Intervention>(note)) {
        Intervention& kind = interventions[intervention->kind];
        if (kind.count++ == 0) kind.first = *intervention;
    } else if (const auto verdict = from_note<fact::Told>(note)) {
        ++told[verdict->cause];
    } else if (const auto spot = from_note<fact::BlindSpot>(note)) {
        if (blind_spots.size() < most_blind_spots) blind_spots.push_back(*spot);
    } else {
        failures.apply(note, ledger);
    }
}

std::string_view State::module_path(uint32_t id) const {
    const auto found = modules.find(id);
    return found != modules.end() ? std::string_view(found->second.path) : "";
}

}  // namespace cuguard
