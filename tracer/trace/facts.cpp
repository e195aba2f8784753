#include "tracer/trace/facts.hpp"

#include <algorithm>

namespace cuguard::fact {

bool Environment::is_set(std::string_view name) const {
    return std::ranges::any_of(variables, [&](const auto& variable) { return variable.first == name; });
}

std::string_view Environment::value(std::string_view name) const {
    for (const auto& [variable, text] : variables) {
        if (variable == name) return text;
    }
    return {};
}

std::string_view word(Holder::State state) {
    switch (state) {
        case Holder::State::stopped: return "stopped";
        case Holder::State::zombie: return "zombie";
        default: return {};
    }
}

std::string_view word(Holder::Role role) { return role == Holder::Role::same_job ? "same job" : ""; }

void NoteWriter::operator()(std::string_view key, const std::string& text) const {
    if (!text.empty()) note.add(key, text);
}

void NoteWriter::operator()(std::string_view key, bool flag) const {
    if (flag) note.add(key, "1");
}

void NoteReader::operator()(std::string_view key, std::string& text) const { text = note.text(key); }

void NoteReader::operator()(std::string_view key, std::optional<std::string>& text) const {
    if (note.has(key)) text = note.text(key);
}

}  // namespace cuguard::fact
