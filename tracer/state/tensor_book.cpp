#include "tracer/state/tensor_book.hpp"

#include <algorithm>

#include "tracer/base/sizes.hpp"

namespace cuguard {
namespace {

// These keep a snapshot within one chunk. Tensors from further stacks share one site, with no stack.
constexpr size_t most_sites = 8192;
constexpr size_t most_statements = 2048;
constexpr size_t most_gaps = 2048;

constexpr size_t lines_in_sample = 8;

/// What the statement held as a step began, and all that the step before asked for.
void add_step(Trend& trend, const Tally& held, uint64_t taken) {
    const bool has_fallen_back = held.bytes < trend.base.bytes + trend.grown() / 2;
    if (trend.steps == 0 || has_fallen_back) {
        trend = {.base = held,
                 .top = held,
                 .released_rises = std::max(trend.released_rises, trend.rises),
                 .first_taken = taken};
    } else if (held.bytes > trend.top.bytes) {
        trend.largest_rise = std::max(trend.largest_rise, held.bytes - trend.top.bytes);
        trend.top = held;
        ++trend.rises;
    }
    trend.last_taken = taken;
    ++trend.steps;
}

}  // namespace

TensorBook::TensorBook(Board& board, uint32_t id, PoolKind kind, int device)
    : board_(board),
      rows_{id, board.add(PoolRow{.kind = static_cast<uint64_t>(kind), .device = static_cast<uint64_t>(device)})} {
    add_site({});
}

uint32_t TensorBook::site_of(const TensorOrigin& origin) {
    if (const auto known = sites_by_stack_.find(origin.stack); known != sites_by_stack_.end()) return known->second;
    const bool is_full = rows_.sites.size() == most_sites || rows_.statements.size() == most_statements;
    return is_full ? 0 : add_site(origin);
}

uint32_t TensorBook::add_site(const TensorOrigin& origin) {
    if (!statements_by_digest_.contains(origin.statement)) {
        rows_.statements.push_back(board_.add(StatementRow{.pool = rows_.id}));
        steps_.resize(rows_.statements.size());
        statements_by_digest_[origin.statement] = static_cast<uint32_t>(steps_.size() - 1);
    }
    if (!lines_by_digest_.contains(origin.line)) {
        lines_.push_back({origin.stack});
        lines_by_digest_[origin.line] = static_cast<uint32_t>(lines_.size() - 1);
    }
    const auto site = static_cast<uint32_t>(rows_.sites.size());
    line_of_.resize(site + 1, lines_by_digest_[origin.line]);
    rows_.sites.push_back(board_.add(
        SiteRow{.pool = rows_.id, .stack = origin.stack, .statement = statements_by_digest_[origin.statement]}));
    sites_by_stack_[origin.stack] = site;
    return site;
}

void TensorBook::begin_step(uint32_t statement) {
    Steps& steps = steps_[statement];
    StatementRow& row = *rows_.statements[statement];
    // What the first step leaves behind, such as an optimiser's state, is no growth.
    if (steps.begun++ > 0) add_step(row.trend, row.live, steps.taken);
    steps.frees_before = frees_;
    steps.taken = 0;
}

SiteRow& TensorBook::change(uint32_t site) {
    SiteRow& row = *rows_.sites[site];
    if (row.peak != rows_.totals->peaks) {
        row.before_change = row.live;
        row.peak = rows_.totals->peaks;
    }
    return row;
}

void TensorBook::set_reserved(uint64_t bytes) {
    rows_.totals->reserved = bytes;
    rows_.totals->peak_reserved = std::max(rows_.totals->peak_reserved, bytes);
}

void TensorBook::grant(uint64_t address, uint32_t site, uint64_t bytes, uint64_t reserved, Ticks now) {
    if (!tensors_.try_emplace(address, Tensor{bytes, site}).second) [[unlikely]] {
        // The last one there went without a word, as when a CUDA graph's pool is restored.
        release(address);
        tensors_[address] = {bytes, site};
    }
    SiteRow& row = change(site);
    for (Tally* tally : {&row.live, &rows_.statements[row.statement]->live}) {
        tally->bytes += bytes;
        ++tally->count;
    }
    lines_[line_of_[site]].bytes += bytes;

    PoolRow& pool = *rows_.totals;
    set_reserved(reserved);
    ++pool.grants;
    pool.allocated += bytes;
    highest_ = std::max(highest_, pool.allocated);
    if (pool.allocated > pool.peak_allocated) {
        pool.peak_allocated = pool.allocated;
        pool.reserved_at_peak = reserved;
        pool.peak_time = now;
        ++pool.peaks;
    }
}

std::optional<TensorBook::Tensor> TensorBook::release(uint64_t address) {
    const auto found = tensors_.find(address);
    if (found == tensors_.end()) return std::nullopt;
    const Tensor tensor = found->second;
    erase_at(tensors_, found);

    SiteRow& row = change(tensor.site);
    StatementRow& statement = *rows_.statements[row.statement];
    if (statement.grant != rows_.totals->grants) {
        statement.before_frees = statement.live.bytes;
        statement.grant = rows_.totals->grants;
    }
    for (Tally* tally : {&row.live, &statement.live}) {
        tally->bytes -= tensor.bytes;
        --tally->count;
    }
    lines_[line_of_[tensor.site]].bytes -= tensor.bytes;
    rows_.totals->allocated -= tensor.bytes;
    ++frees_;
    return tensor;
}

std::vector<uint64_t> TensorBook::layout() const {
    std::vector<std::pair<uint64_t, uint64_t>> tensors;
    tensors.reserve(tensors_.size());
    for (const auto& [address, tensor] : tensors_) tensors.emplace_back(address, address + tensor.bytes);
    std::ranges::sort(tensors);

    std::vector<uint64_t> gaps;
    for (size_t i = 1; i < tensors.size(); ++i)
        gaps.push_back(saturating::subtract(tensors[i].first, tensors[i - 1].second));
    uint64_t negligible = 0;
    if (gaps.size() > most_gaps) {
        std::ranges::nth_element(gaps, gaps.begin() + most_gaps, std::greater{});
        negligible = gaps[most_gaps];
    }

    std::vector<uint64_t> lengths;
    uint64_t reached = 0;
    for (const auto& [begin, end] : tensors) {
        if (lengths.empty() || begin > reached + negligible) {
            lengths.insert(lengths.end(), {begin - reached, 0});
            reached = begin;
        }
        lengths.back() += saturating::subtract(end, reached);
        reached = std::max(reached, end);
    }
    return lengths;
}

PoolSnapshot TensorBook::snapshot() const { return {.pool = rows_.summary(), .layout = layout()}; }

uint64_t TensorBook::surge_at(uint32_t site) const {
    const uint64_t statement = rows_.sites[site]->statement;
    return saturating::subtract(steps_[statement].taken, rows_.statements[statement]->trend.last_taken);
}

PoolSample TensorBook::take_sample() {
    const PoolRow& pool = totals();
    PoolSample sample{.id = id(),
                      .kind = static_cast<PoolKind>(pool.kind),
                      .device = static_cast<int>(pool.device),
                      .allocated = pool.allocated,
                      .reserved = pool.reserved,
                      .highest = std::exchange(highest_, pool.allocated)};
    std::array<Line, lines_in_sample> largest{};
    std::ranges::partial_sort_copy(lines_, largest, std::greater{}, &Line::bytes, &Line::bytes);
    for (const Line& line : largest) {
        if (line.bytes > 0) sample.lines.emplace_back(line.stack, line.bytes);
    }
    return sample;
}

}  // namespace cuguard
