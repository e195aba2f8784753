// The trace that a process is writing: it hands chunks to lanes, and keeps their sum within a limit.
//
// The store knows nothing of what records mean. To drop old chunks it needs a checkpoint, which stands for all that
// precedes some position in each lane. A Keeper supplies those, in small steps that the writing threads take turns at.
// Checkpoints queue up, and each lists the chunks that it makes needless. When a chunk is wanted and the limit is
// reached, the next in the queue becomes the oldest that readers may use, and its list is handed out again.
//
// A writer is never refused. If checkpoints come too slowly, or need most of the room themselves, the trace grows.
#pragma once

#include <deque>
#include <span>

#include "tracer/base/mutex.hpp"
#include "tracer/trace/chunk_pool.hpp"
#include "tracer/trace/clock.hpp"

namespace cuguard {

/// One lane's chunks.
struct Chain {
    uint32_t lane = 0;
    const Link* start = nullptr;   ///< its very first chunk, which is there until a checkpoint has passed it
    const Chain* older = nullptr;  ///< the one that was begun before this one

    // The rest is the store's own.
    Link* oldest = nullptr;
    Link* newest = nullptr;
    std::atomic<uint8_t*>* stop = nullptr;  ///< clearing this makes the lane look up from its writing
};

/// How much a checkpoint is needed.
enum class Pressure : uint8_t { none, tight, urgent };

class Keeper {
public:
    static constexpr size_t bytes_per_turn = 4096;

    virtual ~Keeper() = default;
    /// Called by each writer after so many bytes, with no lock of the store's held. It may do a little work.
    virtual void take_turn() noexcept = 0;
};

class Store {
public:
    /// Told, once, why the trace is not reaching its file.
    using Complain = std::function<void(const std::string&)>;

    /// With no `maker`, the trace lives only in memory.
    Store(GrowingFile::Maker maker, uint64_t limit, Complain complain = {});

    const Clock& clock() const { return clock_; }
    /// Empty if there is no file.
    std::string path();

    // For lanes.

    /// Adds a chunk with room for `bytes` to the lane's chain, which is begun if it is null. Null if there is no
    /// memory.
    const Link* next_chunk(uint32_t lane, Chain*& chain, size_t bytes, std::atomic<uint8_t*>& stop) noexcept;
    /// For chunks that have been changed in place.
    void save_in_full(const Chain& chain);
    /// Gives the keeper its turn, and a stalled file another try.
    void pace() noexcept;

    // For the keeper, which must be set before any lane writes, and must not call these on two threads at once.

    void set_keeper(Keeper& keeper) { keeper_ = &keeper; }
    const Chain* newest_chain() const { return newest_chain_.load(std::memory_order_acquire); }
    Pressure pressure() const { return pressure_.load(std::memory_order_relaxed); }
    /// Told about how large a checkpoint would be now. Returns how many bytes of records should lie between two.
    uint64_t expect_checkpoint(uint64_t bytes);
    void begin_checkpoint(format::Positions positions);
    void add_to_checkpoint(std::span<const uint8_t> state);
    void end_checkpoint();

    // The header. These take no lock, and so are safe in a signal handler.

    format::Header header() const;
    void record_ending(int status);
    void record_failure() { pool_.set(&format::Header::has_failure, 1); }
    void count_open_creates(int change);
    uint32_t interrupts() const { return format::observe(pool_.shared_header().interrupts); }

    /// Tries to get all that has been recorded into the file. If that fails at the `last_chance` of a job that has
    /// failed, complains.
    void secure(bool last_chance) noexcept;

private:
    struct Checkpoint {
        uint64_t sequence = 0;
        std::vector<Link*> needless;  ///< once this is the oldest
    };
    struct Draft {
        format::Positions positions;
        format::CheckpointLengths lengths;
        std::vector<Link*> links;
        uint64_t bytes = 0;
        bool failed = false;
    };

    uint64_t budget() const;
    uint64_t stretch() const;
    uint64_t capacity() const;
    uint64_t bytes_in_use() const;
    void update_pressure();
    Link* take(uint32_t lane, size_t bytes, size_t wanted);
    void drop_oldest();
    void append_to_draft(std::span<const uint8_t> bytes);
    std::vector<Link*> detach_chunks_before(const format::Positions& positions);
    void resume_if_possible();
    void complain_if_stalled(bool last_chance);
    void calibrate() { pool_.set(&format::Header::tick_ns, clock_.tick_ns()); }

    const Clock clock_;
    const uint64_t limit_;
    const Complain complain_;
    Keeper* keeper_ = nullptr;
    std::atomic<const Chain*> newest_chain_ = nullptr;
    std::atomic<Pressure> pressure_ = Pressure::none;
    std::atomic<bool> stalled_ = false;
    std::atomic<uint64_t> checkpoint_bytes_ = format::page;
    std::atomic<uint64_t> stretch_ = 0;

    Mutex mutex_;  ///< for the rest
    ChunkPool pool_;
    std::deque<Chain> chains_;
    std::deque<Checkpoint> queue_;  ///< those that are newer than the oldest
    uint64_t oldest_checkpoint_ = 0;
    uint64_t latest_checkpoint_ = 0;
    std::vector<Link*> latest_checkpoints_links_;
    Draft draft_;
    uint64_t needless_bytes_ = 0;
    uint64_t permanent_bytes_ = 0;  ///< of the lanes that are never dropped
    bool has_complained_ = false;
};

}  // namespace cuguard
