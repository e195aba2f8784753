// Merges the lanes of a trace into one stream of events, in order of time.
#pragma once

#include "tracer/trace/cursor.hpp"

namespace cuguard {

class Merge {
public:
    /// Adds a lane, of which all that lies before `start` is skipped.
    void add(std::unique_ptr<Cursor> cursor, format::Position start = {});
    bool has_lane(uint32_t lane) const { return cursors_.contains(lane); }

    /// Looks again at the lanes that had run out, since they may have been written to.
    void poll();

    /// The next event that ended by `until`, or null. It is valid until the next call of any of these functions.
    const Event* next(Ticks until = UINT64_MAX) {
        // Most often the next event is in the same lane as the last.
        if (current_ != nullptr && advance_current() && is_next(*current_, until)) return &current_->event;
        return change_lane(until);
    }

    /// Where each lane's first unread event lies.
    format::Positions positions();
    /// How many bytes of records have been read.
    uint64_t progress() const;

private:
    bool advance_current() {
        if (current_->advance()) return true;
        exhausted_.push_back(std::exchange(current_, nullptr));
        return false;
    }
    bool is_next(const Cursor& cursor, Ticks until) const {
        return cursor.event.time <= until && (waiting_.empty() || cursor.event.time <= waiting_.front()->event.time);
    }
    const Event* change_lane(Ticks until);
    void wait(Cursor& cursor);
    void pass_current();

    std::map<uint32_t, std::unique_ptr<Cursor>> cursors_;  ///< by lane

    // Each cursor is in one of these.
    Cursor* current_ = nullptr;     ///< its event was the last to be returned
    std::vector<Cursor*> waiting_;  ///< a heap, by the time of each one's event
    std::vector<Cursor*> exhausted_;
};

}  // namespace cuguard
