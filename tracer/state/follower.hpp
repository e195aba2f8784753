// The one live model of a process: the state of its own trace, read on from wherever it last stopped.
//
// The follower has no thread. Whoever asks it something first advances it to the present, and the threads that write
// the trace take turns to advance it when the store needs a checkpoint. All its work is done in steps of well under a
// millisecond, and its lock is let go after each. A writer only ever tries that lock, so however far another thread has
// to read, the writer goes on. The exception is a trace that is about to outgrow its limit, whose writers pause
// briefly so that the follower can gain on them.
//
// A job in which nothing fails, with no prevention and a trace within its limit, never advances it at all. Once it has
// been asked, the writers keep it near the present, so that the next answer is prompt.
//
// Wherever it passes the end of a stretch of records, it saves a checkpoint. So the store can drop old calls a stretch
// at a time, even though the follower itself may be far ahead of them.
#pragma once

#include "tracer/state/checkpoint.hpp"
#include "tracer/trace/live_reader.hpp"

namespace cuguard {

class Follower final : public Keeper {
public:
    /// Nothing may have been written to the store yet.
    explicit Follower(Store& store);

    /// Returns what `question` makes of the state, in which is every event that had been recorded before this call.
    /// The question must only read: it may not record anything, nor call CUDA or the loader.
    template <class Question>
    auto ask(Question question) {
        const std::unique_lock<Mutex> lock = catch_up();
        return question(std::as_const(state_));
    }

    /// From now on, writers keep it near the present.
    void stay_close() { stays_close_.store(true, std::memory_order_relaxed); }

    void take_turn() noexcept override;

private:
    std::unique_lock<Mutex> catch_up();
    bool step(Ticks horizon);
    bool read_some(Ticks horizon);
    void save_some();
    uint64_t expected_checkpoint_bytes() const;

    Store& store_;
    std::atomic<bool> stays_close_ = false;

    Mutex mutex_;  ///< for the rest
    LiveReader reader_;
    State state_;
    std::optional<CheckpointWriter> checkpoint_;  ///< the one that is being saved
    uint64_t progress_at_checkpoint_ = 0;
    uint64_t summary_bytes_ = 0;  ///< of the last one
};

}  // namespace cuguard
