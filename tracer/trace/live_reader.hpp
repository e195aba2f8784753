// Reads the trace that this process is writing, from where it last stopped, and without a lock.
//
// Lanes are written while they are read, so a pass first notes the time, and then takes only the events that had ended
// by then. That keeps cause before effect. If one thread frees what another allocated, the allocation was committed
// before the free began. A pass that takes the free therefore looks at the other lane late enough to find the
// allocation.
#pragma once

#include "tracer/trace/merge.hpp"
#include "tracer/trace/store.hpp"

namespace cuguard {

class LiveReader {
public:
    explicit LiveReader(const Store& store) : store_(store) {}

    /// A time up to which a pass may read. Any thread may ask.
    Ticks horizon() const;
    /// Finds what has been written since the last pass. Its horizon must have been taken beforehand.
    void begin_pass();
    /// As Merge::next.
    const Event* next(Ticks horizon) { return merge_.next(horizon); }

    format::Positions positions() { return merge_.positions(); }
    uint64_t progress() const { return merge_.progress(); }

private:
    const Store& store_;
    const Chain* newest_known_ = nullptr;
    Merge merge_;
};

}  // namespace cuguard
