#include "tools/report/tensor_history.hpp"

#include "tracer/base/sizes.hpp"
#include "tracer/diagnosis/tensor_lines.hpp"

namespace cuguard {
namespace {

/// A free may be of a tensor that no sample listed.
uint64_t changed_by(uint64_t bytes, int64_t change) {
    if (change >= 0) return saturating::add(bytes, change);
    return saturating::subtract(bytes, -static_cast<uint64_t>(change));
}

}  // namespace

TensorHistory::TensorHistory(const Trace& trace, size_t stretches, const FrameNamer& namer)
    : trace_(trace), stretches_(stretches), namer_(namer), end_(trace.state.last_time) {
    const std::vector<PoolSummary> pools = trace.state.pools();
    for (const PoolSummary& pool : pools) {
        pools_.push_back({.summary = pool});
        end_ = std::max(end_, pool.peak_time);
        if (&pool == fullest_pool(pools, pool.device))
            gpus[pool.device] = {.peak = pool.peak_allocated, .peak_time = pool.peak_time};
    }
    for (auto& [device, card] : gpus) choose_lines(device, card);
}

void TensorHistory::choose_lines(int device, Card& card) const {
    std::vector<TensorSite> sites;
    for (const Pool& pool : pools_) {
        if (pool.summary.device != device) continue;
        for (TensorSite site : pool.summary.sites) {
            if (site.at_peak.bytes > site.live.bytes) site.live = site.at_peak;
            sites.push_back(site);
        }
    }
    for (const TensorLine& line : lines_of(trace_.state, sites, namer_)) {
        if (card.lines.size() == TensorPoint::most_lines) break;
        if (!line.place.empty() && std::ranges::count(card.lines, line.place) == 0) card.lines.push_back(line.place);
    }
}

void TensorHistory::begin(Ticks start) {
    for (auto& [device, card] : gpus)
        card.series = {trace_.pool_history.events / stretches_ + 1, (end_ - start) / stretches_};
    for (Pool& pool : pools_) {
        pool.now = {};
        pool.awaits_peak = pool.summary.peak_allocated > 0 && pool.summary.peak_time >= start;
    }
}

void TensorHistory::see(const Event& event) {
    const bool is_of_pool = event.kind == Event::Kind::pool_sample || event.kind == Event::Kind::tensor;
    // A running process has gone on since the board was read.
    if (!is_of_pool || event.time > end_) return;
    pass_peaks(event.time);
    if (event.kind == Event::Kind::pool_sample) {
        take_sample(event.time, event.sample);
    } else {
        take_change(event.time, event.tensor);
    }
}

void TensorHistory::finish() {
    pass_peaks(UINT64_MAX);
    for (Pool& pool : pools_) take_board(end_, pool, &TensorSite::live);
    for (auto& [device, card] : gpus) card.series.flush();
}

void TensorHistory::add_to_line(Pool& pool, uint32_t stack, int64_t bytes) {
    const auto card = gpus.find(pool.summary.device);
    if (card == gpus.end()) return;
    const std::vector<std::string>& lines = card->second.lines;
    const auto [entry, added] = pool.line_by_stack.try_emplace(stack);
    if (added) {
        const std::string place = origin_of(trace_.state, trace_.state.stack(stack), namer_);
        entry.value() = std::ranges::find(lines, place) - lines.begin();
    }
    const size_t line = entry->second;
    if (line < lines.size()) pool.now.lines[line] = changed_by(pool.now.lines[line], bytes);
}

void TensorHistory::take_sample(Ticks time, const PoolSample& sample) {
    if (sample.id >= pools_.size()) return;
    Pool& pool = pools_[sample.id];
    pool.now = {.allocated = sample.allocated, .highest = sample.highest};
    for (const auto& [stack, bytes] : sample.lines) add_to_line(pool, stack, static_cast<int64_t>(bytes));
    add_point(time, pool);
}

void TensorHistory::take_change(Ticks time, const TensorChange& change) {
    if (change.pool >= pools_.size()) return;
    Pool& pool = pools_[change.pool];
    pool.now.highest = pool.now.allocated = changed_by(pool.now.allocated, change.bytes);
    add_to_line(pool, change.stack, change.bytes);
    add_point(time, pool);
}

void TensorHistory::take_board(Ticks time, Pool& pool, Tally TensorSite::* moment) {
    const uint64_t before = std::exchange(pool.now, {}).allocated;
    for (const TensorSite& site : pool.summary.sites) {
        pool.now.allocated = saturating::add(pool.now.allocated, (site.*moment).bytes);
        add_to_line(pool, site.stack, static_cast<int64_t>((site.*moment).bytes));
    }
    pool.now.highest = std::max(before, pool.now.allocated);
    add_point(time, pool);
}

void TensorHistory::pass_peaks(Ticks before) {
    while (true) {
        Pool* earliest = nullptr;
        for (Pool& pool : pools_) {
            if (!pool.awaits_peak || pool.summary.peak_time >= before) continue;
            if (earliest == nullptr || pool.summary.peak_time < earliest->summary.peak_time) earliest = &pool;
        }
        if (earliest == nullptr) return;
        earliest->awaits_peak = false;
        take_board(earliest->summary.peak_time, *earliest, &TensorSite::at_peak);
    }
}

void TensorHistory::add_point(Ticks time, const Pool& changed) {
    const auto card = gpus.find(changed.summary.device);
    if (card == gpus.end()) return;
    TensorPoint sum{.time = time};
    for (const Pool& pool : pools_) {
        if (pool.summary.device != changed.summary.device) continue;
        sum.allocated += pool.now.allocated;
        sum.highest += &pool == &changed ? pool.now.highest : pool.now.allocated;
        std::ranges::transform(sum.lines, pool.now.lines, sum.lines.begin(), std::plus{});
    }
    card->second.series.add(sum);
}

}  // namespace cuguard
