// Growth is measured for whole statements, and a statement that calls a model has tensors from many lines, most of
// which come and go. This picks out the lines whose tensors have piled up.
#include "tools/common/growing.hpp"

#include "tracer/base/sizes.hpp"
#include "tracer/diagnosis/growth.hpp"

namespace cuguard {
namespace {

using Moment = Tally TensorSite::*;

constexpr size_t most_lines = 3;
/// A line that holds less than this fraction of the gain is not named.
constexpr uint64_t least_fraction = 10;

/// At a normal exit Python has freed everything, and only the peak still shows who held it.
Moment moment_with_gain(const Growth& growth) {
    uint64_t live = 0;
    for (const TensorSite& site : growth.sites) live = saturating::add(live, site.live.bytes);
    if (live >= growth.bytes / 2) return &TensorSite::live;
    return &TensorSite::at_peak;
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

}  // namespace

std::optional<Growing> growing_in(const State& state, const PoolSummary& pool, const FrameNamer& namer) {
    const std::optional<Growth> growth = notable_growth_in(pool);
    if (!growth) return std::nullopt;

    const Moment moment = moment_with_gain(*growth);
    std::vector<TensorLine> lines = lines_of(state, piled_up(pool, *growth, moment), namer, moment);
    std::erase_if(lines, [](const TensorLine& line) { return line.place.empty(); });
    size_t kept = std::min(lines.size(), most_lines);
    while (kept > 1 && lines[kept - 1].tally.bytes < growth->bytes / least_fraction) --kept;
    lines.resize(kept);
    return Growing{pool.kind,     pool.device,        growth->bytes,   growth->tensors,
                   growth->steps, growth->per_step(), std::move(lines)};
}

}  // namespace cuguard
