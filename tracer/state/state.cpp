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
    const auto device = static_cast<int>(note.number("device"));
    if (note.topic == "process") {
        process.about = note;
    } else if (note.topic == "environment") {
        process.environment = note;
    } else if (note.topic == "module") {
        modules[static_cast<uint32_t>(note.number("id"))] = note;
    } else if (note.topic == "device") {
        devices[device] = note;
        ledger.gpu(device).total = note.number("total");
    } else if (note.topic == "context-ended") {
        ledger.end_primary_context(device);
    } else if (note.topic == "intervention") {
        Intervention& kind = interventions[std::string(note.text("kind"))];
        if (kind.count++ == 0) kind.first = note;
    } else if (note.topic == "told") {
        ++told[std::string(note.text("cause"))];
    } else if (note.topic == "blind-spot") {
        if (blind_spots.size() < 16) blind_spots.push_back(note);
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
    return found != modules.end() ? found->second.text("path") : "";
}

}  // namespace cuguard
