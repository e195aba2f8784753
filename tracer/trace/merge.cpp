#include "tracer/trace/merge.hpp"

namespace cuguard {
namespace {

bool is_later(const Cursor* a, const Cursor* b) { return a->event.time > b->event.time; }

}  // namespace

void Merge::wait(Cursor& cursor) {
    waiting_.push_back(&cursor);
    std::ranges::push_heap(waiting_, is_later);
}

void Merge::add(std::unique_ptr<Cursor> cursor, format::Position start) {
    Cursor& added = *cursor;
    cursors_[added.lane()] = std::move(cursor);
    // A record is relative to those before it in its chunk, so the skipped ones must be decoded too.
    bool has_event = added.advance();
    while (has_event && added.position() < start) has_event = added.advance();
    if (has_event) {
        wait(added);
    } else {
        exhausted_.push_back(&added);
    }
}

void Merge::pass_current() {
    if (current_ != nullptr && advance_current()) wait(*std::exchange(current_, nullptr));
}

void Merge::poll() {
    pass_current();
    std::erase_if(exhausted_, [&](Cursor* cursor) {
        const bool has_event = cursor->advance();
        if (has_event) wait(*cursor);
        return has_event;
    });
}

const Event* Merge::change_lane(Ticks until) {
    if (current_ != nullptr) wait(*std::exchange(current_, nullptr));
    if (waiting_.empty() || waiting_.front()->event.time > until) return nullptr;
    std::ranges::pop_heap(waiting_, is_later);
    current_ = waiting_.back();
    waiting_.pop_back();
    return &current_->event;
}

format::Positions Merge::positions() {
    pass_current();
    format::Positions positions;
    for (const auto& [lane, cursor] : cursors_) positions[lane] = cursor->position();
    return positions;
}

uint64_t Merge::progress() const {
    uint64_t bytes = 0;
    for (const auto& [lane, cursor] : cursors_) bytes += cursor->progress();
    return bytes;
}

}  // namespace cuguard
