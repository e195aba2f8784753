#include "tools/common/pools_json.hpp"

#include "tools/common/growing.hpp"
#include "tracer/state/source.hpp"

namespace cuguard {
namespace {

constexpr size_t lines_listed = 32;
constexpr size_t lines_in_timeline = 3;

Json lines_json(const State& state, std::span<const TensorLine> lines) {
    Json list = Json::array();
    for (const TensorLine& line : lines.first(std::min(lines.size(), lines_listed))) {
        const Stack stack = state.stack(line.stack);
        list.push_back({{"where", text_json(line.place)},
                        {"called_at", text_json(script_origin_of(state, stack))},
                        {"source", text_json(source_text(state, stack))},
                        {"bytes", line.tally.bytes},
                        {"count", line.tally.count}});
    }
    return list;
}

Json growth_json(const State& state, const PoolSummary& pool, const FrameNamer& namer) {
    const std::optional<Growing> growing = growing_in(state, pool, namer);
    if (!growing) return {};
    return {{"bytes", growing->bytes},
            {"tensors", growing->tensors},
            {"steps", growing->steps},
            {"bytes_per_step", growing->per_step},
            {"lines", lines_json(state, growing->lines)}};
}

Json sampled_lines_json(const State& state, const PoolSample& sample, const FrameNamer& namer) {
    std::vector<TensorSite> sites;
    sites.reserve(sample.lines.size());
    for (const auto& [stack, bytes] : sample.lines) sites.push_back({.stack = stack, .live = {bytes, 1}});
    Json list = Json::array();
    for (const TensorLine& line : lines_of(state, sites, namer)) {
        if (list.size() == lines_in_timeline) break;
        list.push_back({{"where", text_json(line.place)}, {"bytes", line.tally.bytes}});
    }
    return list;
}

Json timeline_json(const Trace& trace, const PoolSummary& pool, const FrameNamer& namer) {
    Json points = Json::array();
    const auto course = trace.pool_history.courses.find(pool.id);
    if (course == trace.pool_history.courses.end()) return points;
    for (const PoolCourse::Stretch& stretch : course->second.stretches()) {
        const PoolSample& sample = stretch.sample;
        points.push_back({{"time_ns", trace.state.process.duration(stretch.time).count()},
                          {"allocated_bytes", sample.allocated},
                          {"reserved_bytes", sample.reserved},
                          {"highest_bytes", sample.highest},
                          {"lines", sampled_lines_json(trace.state, sample, namer)}});
    }
    return points;
}

}  // namespace

Json pools_json(const Trace& trace, const FrameNamer& namer) {
    const State& state = trace.state;
    Json pools = Json::array();
    for (const PoolSummary& pool : state.pools()) {
        pools.push_back({{"framework", name_of(pool.kind)},
                         {"device", pool.device},
                         {"allocated_bytes", pool.allocated},
                         {"reserved_bytes", pool.reserved},
                         {"peak_allocated_bytes", pool.peak_allocated},
                         {"peak_reserved_bytes", pool.peak_reserved},
                         {"lines", lines_json(state, lines_of(state, pool.sites, namer))},
                         {"lines_at_peak", lines_json(state, lines_of(state, pool.sites, namer, &TensorSite::at_peak))},
                         {"growth", growth_json(state, pool, namer)},
                         {"timeline", timeline_json(trace, pool, namer)}});
    }
    return pools;
}

}  // namespace cuguard
