#include "tracer/state/state.hpp"

#include "tracer/trace/archive.hpp"

namespace cuguard {

State::State(const Reader& reader) {
    Loader(reader.checkpoint())(*this);
    ledger.validate();
    failures.validate(ledger);
    process.header = reader.header();
    dropped_calls = calls;
}

void State::apply_other(const Event& event) {
    if (event.kind == Event::Kind::stack) {
        stacks[event.stack.id] = event.stack;
        return;
    }
    const Note& note = event.note;
    if (const auto about = from_note<fact::Process>(note)) {
        process.about = *about;
    } else if (const auto environment = from_note<fact::Environment>(note)) {
        process.environment = *environment;
    } else if (const auto module = from_note<fact::Module>(note)) {
        modules[module->id] = *module;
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
        if (blind_spots.size() < 16) blind_spots.push_back(*spot);
    } else {
        failures.apply(note, ledger);
    }
}

const Stack& State::stack(uint32_t id) const {
    static const Stack& none = *new Stack;
    const auto found = stacks.find(id);
    return found != stacks.end() ? found->second : none;
}

std::string_view State::module_path(uint32_t id) const {
    const auto found = modules.find(id);
    return found != modules.end() ? std::string_view(found->second.path) : "";
}

}  // namespace cuguard
