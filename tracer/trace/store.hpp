// The trace that a process is writing. It hands chunks to lanes and, at its size limit, folds the oldest into a
// checkpoint and hands those out again.
#pragma once

#include <mutex>

#include "tracer/trace/clock.hpp"
#include "tracer/trace/slots.hpp"

namespace cuguard {

class State;

class Store {
public:
    /// `path` is as for Slots. `on_abandon` is told, with an errno, if the file stops taking records.
    Store(std::string path, uint64_t limit, void (*on_abandon)(int) = nullptr);

    const Clock& clock() const { return clock_; }

    /// A new chunk with room for `bytes` in place of `finished`, which may be null. Null if there is no memory.
    format::Chunk* exchange_chunk(uint32_t lane, format::Chunk* finished, size_t bytes) noexcept;

    /// Everything recorded so far.
    State fold();

    /// Safe in a signal handler.
    void record_ending(int status);
    uint32_t interrupts() const { return std::atomic_ref(file_header_->interrupts).load(); }
    /// Makes the recorded length of a tick more exact.
    void calibrate() { format::publish(file_header_->tick_ns, clock_.tick_ns()); }

private:
    struct Place {
        format::Chunk* chunk;
        uint64_t offset;
        Ticks finished;  ///< when its lane moved on, or `open`
    };
    static constexpr Ticks open = UINT64_MAX;

    uint64_t budget() const;
    uint64_t batch() const;
    uint64_t next_checkpoint_bytes() const;
    uint64_t limit() const;
    format::Chunk* take(uint32_t lane, size_t least, size_t wanted, bool may_drop);
    format::Chunk* grow(size_t size);
    void notice_abandonment();
    void drop_oldest(uint64_t goal);
    bool write_checkpoint(const format::Positions& positions, const State& state);

    Clock clock_;
    std::mutex mutex_;
    Slots slots_;
    uint64_t limit_;
    void (*on_abandon_)(int);
    format::Header* file_header_ = nullptr;
    format::Header* header_ = nullptr;  ///< the same, until the file is abandoned
    std::map<format::Chunk*, Place> places_;
    std::vector<format::Chunk*> free_;
    uint64_t sequence_ = 0;
    uint64_t checkpoint_bytes_ = 0;
};

}  // namespace cuguard
