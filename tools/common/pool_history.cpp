#include "tools/common/pool_history.hpp"

namespace cuguard {
namespace {

using Stretch = PoolCourse::Stretch;

constexpr size_t most_stretches = 32;

/// Merges those that end within the same `width` of time.
std::vector<Stretch> merged(std::vector<Stretch> stretches, Ticks began, Ticks width) {
    const auto slot = [&](const Stretch& stretch) { return (stretch.time - began) / width; };
    std::vector<Stretch> result;
    for (Stretch& stretch : stretches) {
        if (!result.empty() && slot(result.back()) == slot(stretch)) {
            stretch.sample.highest = std::max(stretch.sample.highest, result.back().sample.highest);
            stretch.most_reserved = std::max(stretch.most_reserved, result.back().most_reserved);
            result.pop_back();
        }
        result.push_back(std::move(stretch));
    }
    return result;
}

}  // namespace

void PoolCourse::add(Ticks time, const PoolSample& sample) {
    if (stretches_.empty()) {
        began_ = time;
    } else {
        time = std::max(time, stretches_.back().time);
    }
    stretches_.push_back({time, sample, std::max(sample.reserved, sample.highest)});
    while ((time - began_) / width_ >= most_stretches) width_ *= 2;
    stretches_ = merged(std::move(stretches_), began_, width_);
}

void PoolCourse::finish(Ticks time, const PoolSummary& pool) {
    PoolSample last{pool.id, pool.kind, pool.device, pool.allocated, pool.reserved, pool.allocated};
    for (const TensorSite& site : pool.sites) {
        if (site.live.count > 0) last.lines.emplace_back(site.stack, site.live.bytes);
    }
    add(std::max(time, pool.peak_time), last);

    // The peak may be older than the oldest sample that the trace has kept.
    if (pool.peak_time < began_) return;
    Stretch& of_peak = *std::ranges::lower_bound(stretches_, pool.peak_time, {}, &Stretch::time);
    of_peak.sample.highest = pool.peak_allocated;
    of_peak.most_reserved = std::max(of_peak.most_reserved, pool.reserved_at_peak);
}

std::vector<Stretch> PoolCourse::coarser(size_t count) const {
    if (stretches_.empty()) return {};
    return merged(stretches_, began_, (stretches_.back().time - began_) / count + 1);
}

void PoolHistory::begin(const State& state) {
    const std::vector<PoolSummary> pools = state.pools();
    for (const PoolSummary& pool : pools) {
        const bool is_to_come = pool.peak_time >= state.last_time;
        if (!is_to_come || &pool != fullest_pool(pools, pool.device)) continue;
        awaited_peaks_.emplace(pool.peak_time, pool.device);
        next_peak_ = std::min(next_peak_, pool.peak_time);
    }
}

void PoolHistory::see_other(const Event& event) {
    if (event.kind == Event::Kind::tensor) ++events;
    if (event.kind != Event::Kind::pool_sample || event.sample.id >= most_pools) return;
    ++events;
    courses[event.sample.id].add(event.time, event.sample);
}

void PoolHistory::note_peaks(Ticks before, const State& state) {
    while (!awaited_peaks_.empty() && awaited_peaks_.begin()->first < before) {
        const int device = awaited_peaks_.extract(awaited_peaks_.begin()).mapped();
        CardAtPeak& card = peaks[device];
        card.remainder = state.ledger.gpu_or_blank(device).remainder;
        for (uint32_t index = 0; const Site& site : state.ledger.sites) {
            if (site.device == device && site.live.count > 0) card.holdings.push_back({index, site.live});
            ++index;
        }
        for (const auto& [id, course] : courses) {
            const PoolSample& latest = course.stretches().back().sample;
            if (latest.device == device) card.samples.push_back(latest);
        }
    }
    next_peak_ = awaited_peaks_.empty() ? UINT64_MAX : awaited_peaks_.begin()->first;
}

void PoolHistory::finish(const State& state) {
    note_peaks(UINT64_MAX, state);
    for (const PoolSummary& pool : state.pools()) courses[pool.id].finish(state.last_time, pool);
}

const PoolSummary* fullest_pool(std::span<const PoolSummary> pools, int device) {
    const PoolSummary* fullest = nullptr;
    uint64_t highest = 0;
    for (const PoolSummary& pool : pools) {
        if (pool.device != device || pool.peak_allocated <= highest) continue;
        fullest = &pool;
        highest = pool.peak_allocated;
    }
    return fullest;
}

}  // namespace cuguard
