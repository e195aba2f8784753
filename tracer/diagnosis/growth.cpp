// Many healthy things rise for a while: a model's layers, an evaluation that collects its results, batches that get
// longer. Each test here rules out one of them.
#include "tracer/diagnosis/growth.hpp"

#include "tracer/base/sizes.hpp"
#include "tracer/diagnosis/thresholds.hpp"

namespace cuguard {
namespace {

using saturating::subtract;

/// Not one jump, and not a doubling.
bool rises_by_like_amounts(const Trend& trend) {
    return trend.largest_rise <= threshold::largest_rise_share.of(trend.grown());
}

/// A loop that has climbed about as far before, and then let go, has an end.
bool outlasts_earlier_climbs(const Trend& trend) {
    return trend.rises > trend.released_rises + threshold::longer_climb.of(trend.released_rises);
}

bool still_holds_its_gain(const Statement& statement) {
    return statement.held_lately >= saturating::add(statement.trend.base.bytes, statement.trend.grown() / 2);
}

/// A tensor that is concatenated onto gets larger at each step, and so does the last batch, if batches do. But then
/// what a step takes and gives back is growing too.
bool follows_growing_batches(const PoolSummary& pool, const Trend& trend) {
    const bool keeps_more_tensors = subtract(trend.top.count, trend.base.count) >= trend.rises / 2;
    if (keeps_more_tensors) return false;
    return std::ranges::any_of(pool.statements, [&](const Statement& other) {
        const uint64_t given_back =
            subtract(subtract(other.trend.last_taken, other.trend.first_taken), other.trend.grown());
        return given_back >= trend.grown() / 2;
    });
}

bool piles_up(const PoolSummary& pool, const Statement& statement, uint64_t least_rises) {
    const Trend& trend = statement.trend;
    return trend.rises >= least_rises && trend.steps > trend.rises && rises_by_like_amounts(trend) &&
           outlasts_earlier_climbs(trend) && still_holds_its_gain(statement) && !follows_growing_batches(pool, trend);
}

}  // namespace

std::optional<Growth> growth_in(const PoolSummary& pool, uint64_t least_rises) {
    Growth growth;
    uint64_t largest_gain = 0;
    std::vector<bool> is_growing(pool.statements.size());
    for (size_t index = 0; index < pool.statements.size(); ++index) {
        if (!piles_up(pool, pool.statements[index], least_rises)) continue;
        const Trend& trend = pool.statements[index].trend;
        is_growing[index] = true;
        growth.bytes = saturating::add(growth.bytes, trend.grown());
        growth.tensors = saturating::add(growth.tensors, subtract(trend.top.count, trend.base.count));
        if (trend.grown() > largest_gain) growth.steps = trend.steps - 1;
        largest_gain = std::max(largest_gain, trend.grown());
    }
    if (growth.bytes == 0) return std::nullopt;
    std::ranges::copy_if(pool.sites, std::back_inserter(growth.sites),
                         [&](const TensorSite& site) { return is_growing[site.statement]; });
    return growth;
}

std::optional<Growth> notable_growth_in(const PoolSummary& pool) {
    std::optional<Growth> growth = growth_in(pool, threshold::rises_of_growth);
    const uint64_t notable = std::max(threshold::least_growth, threshold::least_growth_share.of(pool.peak_allocated));
    if (!growth || growth->bytes < notable) return std::nullopt;
    return growth;
}

}  // namespace cuguard
