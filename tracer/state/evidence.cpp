#include "tracer/state/evidence.hpp"

#include <algorithm>

namespace cuguard {
namespace {

/// No real process comes near this, and it bounds what a damaged trace can cost.
constexpr size_t most_of_a_kind = 1024;

void for_each_member(auto& evidence, const auto& visit) {
    visit(evidence.probe);
    visit(evidence.libraries);
    visit(evidence.frameworks);
    visit(evidence.copies);
    visit(evidence.machine);
    visit(evidence.driver);
    visit(evidence.host);
    visit(evidence.cache);
    visit(evidence.nvml);
    visit(evidence.holders);
}

bool is_same(const fact::Holder& a, const fact::Holder& b) { return a.pid == b.pid; }
bool is_same(const auto& a, const auto& b) { return a.path == b.path; }

// Two threads that meet one failure together both probe it. The first answer stands, and nothing counts twice.

template <Fact F>
void take(std::optional<F>& member, const Note& note) {
    if (!member) member = from_note<F>(note);
}

template <Fact F>
void take(std::vector<F>& member, const Note& note) {
    std::optional<F> fact = from_note<F>(note);
    if (!fact || member.size() >= most_of_a_kind) return;
    if (std::ranges::any_of(member, [&](const F& known) { return is_same(known, *fact); })) return;
    member.push_back(std::move(*fact));
}

template <Fact F>
void append(std::vector<Note>& notes, const std::optional<F>& member) {
    if (member) notes.push_back(to_note(*member));
}

template <Fact F>
void append(std::vector<Note>& notes, const std::vector<F>& member) {
    for (const F& fact : member) notes.push_back(to_note(fact));
}

}  // namespace

bool Evidence::follows_probe(const Note& note) {
    return note.topic.starts_with(fact::Probe::topic) && note.topic != fact::Probe::topic;
}

void Evidence::add(const Note& note) {
    for_each_member(*this, [&](auto& member) { take(member, note); });
}

std::vector<Note> Evidence::notes() const {
    std::vector<Note> all;
    for_each_member(*this, [&](const auto& member) { append(all, member); });
    return all;
}

void Evidence::forget_holders() {
    nvml.reset();
    holders.clear();
}

}  // namespace cuguard
