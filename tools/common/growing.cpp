// Growth is measured for whole statements, and a statement that calls a model has tensors from many lines, most of
// which come and go. This picks out the lines whose tensors have piled up.
//
// The end of the trace shows them, unless the process exited and Python freed everything. Then the peak mostly does.
// But the peak may have come before the growth, as in a warm-up, so it is held against the pool's samples.
#include "tools/common/growing.hpp"

#include "tracer/base/sizes.hpp"
#include "tracer/diagnosis/growth.hpp"

namespace cuguard {
namespace {

using Moment = Tally TensorSite::*;

constexpr size_t most_lines = 3;
/// A line that holds less than this fraction of the gain is not named.
constexpr uint64_t least_fraction = 10;

/// In the samples, a line must rise this often, and in this fraction of them, without a fall. By chance it would not.
constexpr size_t least_sampled_rises = 3;
constexpr size_t least_sampled_fraction = 4;

bool is_still_held(const Growth& growth) {
    uint64_t live = 0;
    for (const TensorSite& site : growth.sites) live = saturating::add(live, site.live.bytes);
    return live >= growth.bytes / 2;
}

/// Where tensors pile up, a stack that keeps them has about as many as there were rises. One tensor that is made ever
/// larger gives no such sign.
std::vector<TensorSite> piled_up(const PoolSummary& pool, const Growth& growth, Moment moment) {
    std::vector<TensorSite> sites = growth.sites;
    std::erase_if(sites, [&](const TensorSite& site) {
        const Trend& trend = pool.statements[site.statement].trend;
        const uint64_t gained = saturating::subtract(trend.top.count, trend.base.count);
        return (site.*moment).count < std::min(gained, trend.rises) / 2;
    });
    return sites;
}

/// The lines that climb from sample to sample, with the most that each held. Samples do not count tensors.
std::vector<TensorLine> climbing_lines(const Trace& trace, const PoolSummary& pool, const Growth& growth,
                                       const FrameNamer& namer) {
    struct Climb {
        uint64_t base = 0;
        uint64_t top = 0;
        size_t rises = 0;
    };
    const auto course = trace.pool_history.courses.find(pool.id);
    if (course == trace.pool_history.courses.end()) return {};
    const std::vector<PoolCourse::Stretch>& stretches = course->second.stretches();
    const size_t least_rises = std::max(least_sampled_rises, stretches.size() / least_sampled_fraction);

    std::map<uint32_t, Climb> climbs;
    std::map<uint32_t, uint64_t> tops;
    for (const PoolCourse::Stretch& stretch : stretches) {
        for (const auto& [stack, bytes] : stretch.sample.lines) {
            Climb& climb = climbs.try_emplace(stack, Climb{bytes, bytes}).first->second;
            if (bytes < climb.top) climb = {bytes, bytes};
            if (bytes > climb.top) climb = {climb.base, bytes, climb.rises + 1};
            if (climb.rises >= least_rises && bytes - climb.base >= growth.bytes / least_fraction) tops[stack] = bytes;
        }
    }
    std::vector<TensorLine> lines;
    lines.reserve(tops.size());
    for (const auto& [stack, bytes] : tops)
        lines.push_back({origin_of(trace.state, trace.state.stack(stack), namer), stack, {bytes, 0}});
    std::ranges::stable_sort(lines, std::greater{}, [](const TensorLine& line) { return line.tally.bytes; });
    return lines;
}

std::vector<TensorLine> lines_behind(const Trace& trace, const PoolSummary& pool, const Growth& growth,
                                     const FrameNamer& namer) {
    const auto lines_at = [&](Moment moment) {
        return lines_of(trace.state, piled_up(pool, growth, moment), namer, moment);
    };
    if (is_still_held(growth)) return lines_at(&TensorSite::live);

    std::vector<TensorLine> at_peak = lines_at(&TensorSite::at_peak);
    std::vector<TensorLine> climbing = climbing_lines(trace, pool, growth, namer);
    const bool agree = !at_peak.empty() && std::ranges::count(climbing, at_peak.front().place, &TensorLine::place) > 0;
    if (agree || climbing.empty()) return at_peak;
    return climbing;
}

}  // namespace

std::optional<Growing> growing_in(const Trace& trace, const PoolSummary& pool, const FrameNamer& namer) {
    const std::optional<Growth> growth = notable_growth_in(pool);
    if (!growth) return std::nullopt;

    std::vector<TensorLine> lines = lines_behind(trace, pool, *growth, namer);
    std::erase_if(lines, [](const TensorLine& line) { return line.place.empty(); });
    size_t kept = std::min(lines.size(), most_lines);
    while (kept > 1 && lines[kept - 1].tally.bytes < growth->bytes / least_fraction) --kept;
    lines.resize(kept);
    return Growing{pool.kind,     pool.device,        growth->bytes,   growth->tensors,
                   growth->steps, growth->per_step(), std::move(lines)};
}

}  // namespace cuguard
