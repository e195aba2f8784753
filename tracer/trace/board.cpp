#include "tracer/trace/board.hpp"

#include <cstring>
#include <deque>

#include "tracer/base/units.hpp"
#include "tracer/trace/store.hpp"

namespace cuguard {
namespace {

/// A later release may add kinds of row, and members at a row's end.
struct RowHead {
    uint32_t tag;
    uint32_t size;
};

static_assert(sizeof(PoolRow) == 80 && sizeof(SiteRow) == 64 && sizeof(StatementRow) == 120);

void require(bool condition) {
    if (!condition) throw InputError("it is damaged: its board makes no sense");
}

/// Keeps copies of the rows, for PoolRows to point to.
class BoardReader {
public:
    void take(uint32_t tag, std::span<const uint8_t> bytes) {
        if (tag == PoolRow::tag) {
            PoolRow& totals = copy(bytes, totals_);
            require(totals.kind < static_cast<uint64_t>(PoolKind::count) && totals.device < INT32_MAX);
            pools.push_back({static_cast<uint32_t>(pools.size()), &totals});
        } else if (tag == StatementRow::tag) {
            StatementRow& statement = copy(bytes, statements_);
            require(statement.pool < pools.size());
            pools[statement.pool].statements.push_back(&statement);
        } else if (tag == SiteRow::tag) {
            SiteRow& site = copy(bytes, sites_);
            require(site.pool < pools.size() && site.statement < pools[site.pool].statements.size());
            pools[site.pool].sites.push_back(&site);
        }
    }

    std::vector<PoolRows> pools;

private:
    template <class Row>
    static Row& copy(std::span<const uint8_t> bytes, std::deque<Row>& into) {
        require(bytes.size() >= sizeof(Row));
        Row& row = into.emplace_back();
        std::memcpy(&row, bytes.data(), sizeof row);
        return row;
    }

    std::deque<PoolRow> totals_;
    std::deque<SiteRow> sites_;
    std::deque<StatementRow> statements_;
};

}  // namespace

PoolSummary PoolRows::summary() const {
    PoolSummary pool{.id = id,
                     .kind = static_cast<PoolKind>(totals->kind),
                     .device = static_cast<int>(totals->device),
                     .allocated = totals->allocated,
                     .reserved = totals->reserved,
                     .peak_allocated = totals->peak_allocated,
                     .peak_reserved = totals->peak_reserved,
                     .reserved_at_peak = totals->reserved_at_peak,
                     .peak_time = totals->peak_time};
    for (const SiteRow* site : sites) {
        const Tally at_peak = site->peak == totals->peaks ? site->before_change : site->live;
        if (site->live.count == 0 && at_peak.count == 0) continue;
        pool.sites.push_back(
            {static_cast<uint32_t>(site->stack), static_cast<uint32_t>(site->statement), site->live, at_peak});
    }
    for (const StatementRow* statement : statements) {
        const uint64_t lately = statement->grant == totals->grants ? statement->before_frees : statement->live.bytes;
        pool.statements.push_back({statement->trend, lately});
    }
    return pool;
}

void* Board::add(uint32_t tag, const void* row, uint32_t size) {
    const RowHead head{tag, size};
    const uint32_t whole = sizeof head + size;
    if (link_ == nullptr || link_->chunk->capacity() - link_->chunk->used < whole) {
        const Link* fresh = store_.next_chunk(format::board_lane, chain_, whole, unused_stop_);
        if (fresh == nullptr) throw std::bad_alloc();
        link_ = fresh;
        needs_saving_ |= !fresh->in_file || fresh->needs_saving();
    }
    format::Chunk& chunk = *link_->chunk;
    uint8_t* place = chunk.records() + chunk.used;
    std::memcpy(place, &head, sizeof head);
    std::memcpy(place + sizeof head, row, size);
    format::publish(chunk.used, chunk.used + whole);
    return place + sizeof head;
}

void Board::save() {
    if (needs_saving_) store_.save_in_full(*chain_);
}

std::vector<PoolSummary> read_board(std::span<const uint8_t> rows) {
    BoardReader reader;
    RowHead head{};
    // A file that was cut may end inside a row.
    while (rows.size() >= sizeof head) {
        std::memcpy(&head, rows.data(), sizeof head);
        rows = rows.subspan(sizeof head);
        if (head.size > rows.size()) break;
        reader.take(head.tag, rows.first(head.size));
        rows = rows.subspan(head.size);
    }
    std::vector<PoolSummary> pools;
    std::ranges::transform(reader.pools, std::back_inserter(pools), &PoolRows::summary);
    return pools;
}

}  // namespace cuguard
