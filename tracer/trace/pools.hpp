// What a trace holds about the tensors inside frameworks' pools.
//
// A training job makes millions of tensors an hour, so by default none is recorded singly. What each site holds now is
// kept up to date in place, on the board (board.hpp). The records here add how that moved, and how it stood at a
// failure.
#pragma once

#include "tracer/trace/events.hpp"

namespace cuguard {

enum class PoolKind : uint8_t { pytorch, tensorflow, jax, count };

/// In one process.
constexpr uint32_t most_pools = 256;

/// As the table of frameworks spells it.
constexpr std::string_view name_of(PoolKind kind) {
    constexpr std::string_view names[] = {"PyTorch", "TensorFlow", "JAX"};
    return names[static_cast<size_t>(kind)];
}

/// The tensors of one pool that were made from one stack.
struct TensorSite {
    uint32_t stack = 0;
    uint32_t statement = 0;  ///< its index in PoolSummary::statements
    Tally live;
    Tally at_peak;  ///< when the pool had most allocated

    void archive(auto& io) { io(stack, statement, live.bytes, live.count, at_peak.bytes, at_peak.count); }
};

/// How what a statement's tensors hold has moved, as seen each time that the statement began anew, which is a step.
/// A climb lasts until half of what it gained has been given back. state/statement.hpp says what a statement is.
struct Trend {
    uint64_t steps = 0;  ///< in this climb
    uint64_t rises = 0;  ///< of those, the ones that began at a new height
    Tally base;          ///< at the climb's first step
    Tally top;
    uint64_t largest_rise = 0;
    uint64_t released_rises = 0;  ///< the most that an earlier climb had
    uint64_t first_taken = 0;     ///< all that the climb's first step allocated, whether it kept it or not
    uint64_t last_taken = 0;      ///< the same for the latest whole step

    uint64_t grown() const { return top.bytes - std::min(top.bytes, base.bytes); }
    void archive(auto& io) {
        io(steps, rises, base.bytes, base.count, top.bytes, top.count, largest_rise, released_rises, first_taken,
           last_taken);
    }
};

struct Statement {
    Trend trend;
    /// When the pool last made a tensor. So the freeing of everything at exit does not show here.
    uint64_t held_lately = 0;

    void archive(auto& io) { io(trend, held_lately); }
};

/// One pool at one moment. A process has one for each framework and GPU, or for each of XLA's allocators.
struct PoolSummary {
    uint32_t id = 0;
    PoolKind kind{};
    int device = 0;
    uint64_t allocated = 0;  ///< what its tensors take
    uint64_t reserved = 0;   ///< what it has from CUDA
    uint64_t peak_allocated = 0;
    uint64_t peak_reserved = 0;
    uint64_t reserved_at_peak = 0;  ///< when it had most allocated
    Ticks peak_time = 0;
    std::vector<TensorSite> sites;  ///< those that hold something, or did at the peak
    std::vector<Statement> statements;

    uint64_t idle() const { return reserved - std::min(reserved, allocated); }
    void archive(auto& io) {
        io(id, kind, device, allocated, reserved, peak_allocated, peak_reserved, reserved_at_peak, peak_time, sites,
           statements);
    }
};

/// Precedes the record of a failure on the pool's GPU.
struct PoolSnapshot {
    PoolSummary pool;
    Ticks valid_until = 0;  ///< no other is written before then, unless the pool changes
    bool refuses = false;   ///< whether the failure is this pool's own refusal
    /// If so, how much more the refused step has asked for than the step before it did.
    uint64_t surge = 0;
    /// Where the tensors lie: by turns the length of a gap, starting from address 0, and of a run of tensors. Where
    /// there are very many, the smallest gaps are counted as taken.
    std::vector<uint64_t> layout;
    /// The Python stack that the failing thread was working for, if it is one of the framework's own.
    uint32_t caller = 0;

    void archive(auto& io) { io(pool, valid_until, refuses, surge, layout, caller); }
};

/// A point of a pool's timeline.
struct PoolSample {
    uint32_t id = 0;
    PoolKind kind{};
    int device = 0;
    uint64_t allocated = 0;
    uint64_t reserved = 0;
    uint64_t highest = 0;  ///< the most that was allocated since the last sample
    /// The few lines that hold most: for each, one of its stacks, and the bytes of all of them.
    std::vector<std::pair<uint32_t, uint64_t>> lines;
    bool has_recovered = false;  ///< real work has gone on since its latest refusal

    void archive(auto& io) { io(id, kind, device, allocated, reserved, highest, lines, has_recovered); }
};

/// One tensor's allocation or free, which only `--tensors all` records.
struct TensorChange {
    uint32_t pool = 0;  ///< its id. The pool's first sample comes before this
    uint64_t address = 0;
    int64_t bytes = 0;   ///< negative for a free
    uint32_t stack = 0;  ///< of the allocation, also for a free
};

}  // namespace cuguard
