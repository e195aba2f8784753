// The board: the part of a trace that says what each pool and each site holds now.
//
// Its rows lie in chunks of a lane of their own, and are changed in place as tensors come and go. So the board does not
// grow as a job goes on, and after `kill -9` it is exact. docs/trace-format.md specifies the rows.
//
// Copying every site at each new peak would be slow. So, as in the ledger, peaks are numbered, and a row saves its
// share only when it first changes after one.
#pragma once

#include <atomic>
#include <span>

#include "tracer/trace/pools.hpp"

namespace cuguard {

class Store;
struct Chain;
struct Link;

struct PoolRow {
    static constexpr uint32_t tag = 1;

    uint64_t kind = 0;
    uint64_t device = 0;
    uint64_t allocated = 0;
    uint64_t reserved = 0;
    uint64_t peak_allocated = 0;
    uint64_t peak_reserved = 0;
    uint64_t reserved_at_peak = 0;
    Ticks peak_time = 0;
    uint64_t peaks = 0;   ///< how often peak_allocated has risen
    uint64_t grants = 0;  ///< how many tensors it has made
};

struct SiteRow {
    static constexpr uint32_t tag = 2;

    uint64_t pool = 0;  ///< pools are numbered in the order of their rows, and so are each pool's statements
    uint64_t stack = 0;
    uint64_t statement = 0;
    Tally live;
    Tally before_change;  ///< `live` at the pool's peak number `peak`
    uint64_t peak = 0;
};

struct StatementRow {
    static constexpr uint32_t tag = 3;

    uint64_t pool = 0;
    Tally live;
    uint64_t before_frees = 0;  ///< the live bytes after the pool's grant number `grant`
    uint64_t grant = 0;
    Trend trend;
};

/// The rows of one pool.
struct PoolRows {
    uint32_t id = 0;
    PoolRow* totals = nullptr;
    std::vector<SiteRow*> sites;
    std::vector<StatementRow*> statements;

    PoolSummary summary() const;
};

/// Not thread-safe.
class Board {
public:
    explicit Board(Store& store) : store_(store) {}

    /// The row stays where it is for good. Throws bad_alloc.
    template <class Row>
    Row* add(const Row& row) {
        return static_cast<Row*>(add(Row::tag, &row, sizeof row));
    }

    /// Whether changes reach the file only through save(), as on a copy-on-write file system or after a stall.
    bool needs_saving() const { return needs_saving_; }
    void save();

private:
    void* add(uint32_t tag, const void* row, uint32_t size);

    Store& store_;
    Chain* chain_ = nullptr;
    const Link* link_ = nullptr;
    std::atomic<uint8_t*> unused_stop_ = nullptr;
    bool needs_saving_ = false;
};

/// `rows` is the content of the board's chunks, in order. Throws InputError.
std::vector<PoolSummary> read_board(std::span<const uint8_t> rows);

}  // namespace cuguard
