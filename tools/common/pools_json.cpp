#include "tools/common/pools_json.hpp"

#include "tools/common/growing.hpp"
#include "tools/common/pool_shares.hpp"

namespace cuguard {
namespace {

constexpr size_t lines_listed = 32;
constexpr size_t lines_in_timeline = 3;

std::vector<CallSite> largest_lines(const PoolContent& pool, size_t most, Places& places) {
    std::vector<CallSite> lines = call_sites(pool.shares(), places);
    lines.resize(std::min(lines.size(), most));
    return lines;
}

Json line_json(uint32_t stack, const Tally& tally, Places& places) {
    const Places::Remarks& remarks = places.remarks_on(stack);
    return {{"where", places.line_of(stack).where},
            {"called_at", text_json(remarks.called_at)},
            {"source", text_json(remarks.source)},
            {"bytes", tally.bytes},
            {"count", tally.count}};
}

Json lines_json(const PoolContent& pool, Places& places) {
    Json list = Json::array();
    for (const CallSite& line : largest_lines(pool, lines_listed, places))
        list.push_back(line_json(line.stack, line.tally, places));
    return list;
}

Json growth_json(const std::optional<Growing>& growing, Places& places) {
    if (!growing) return {};
    Json lines = Json::array();
    for (const TensorLine& line : growing->lines) lines.push_back(line_json(line.stack, line.tally, places));
    return {{"bytes", growing->bytes},
            {"tensors", growing->tensors},
            {"steps", growing->steps},
            {"bytes_per_step", growing->per_step},
            {"lines", std::move(lines)}};
}

Json stretch_json(const Process& process, const PoolCourse::Stretch& stretch, Places& places) {
    Json lines = Json::array();
    for (const CallSite& line : largest_lines(PoolContent::of(stretch.sample), lines_in_timeline, places))
        lines.push_back({{"where", line.where}, {"bytes", line.tally.bytes}});
    return {{"time_ns", process.duration(stretch.time).count()},
            {"allocated_bytes", stretch.sample.allocated},
            {"reserved_bytes", stretch.sample.reserved},
            {"highest_bytes", stretch.sample.highest},
            {"lines", std::move(lines)}};
}

Json timeline_json(const Trace& trace, const PoolSummary& pool, Places& places) {
    Json points = Json::array();
    const auto course = trace.pool_history.courses.find(pool.id);
    if (course == trace.pool_history.courses.end()) return points;
    for (const PoolCourse::Stretch& stretch : course->second.stretches())
        points.push_back(stretch_json(trace.state.process, stretch, places));
    return points;
}

}  // namespace

Json pools_json(const Trace& trace, Places& places, const FrameNamer& namer) {
    Json pools = Json::array();
    for (const PoolSummary& pool : trace.state.pools()) {
        pools.push_back({{"framework", name_of(pool.kind)},
                         {"device", pool.device},
                         {"allocated_bytes", pool.allocated},
                         {"reserved_bytes", pool.reserved},
                         {"peak_allocated_bytes", pool.peak_allocated},
                         {"peak_reserved_bytes", pool.peak_reserved},
                         {"lines", lines_json(PoolContent::of(pool), places)},
                         {"lines_at_peak", lines_json(PoolContent::at_peak_of(pool), places)},
                         {"growth", growth_json(growing_in(trace, pool, namer), places)},
                         {"timeline", timeline_json(trace, pool, places)}});
    }
    return pools;
}

}  // namespace cuguard
