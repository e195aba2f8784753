#include "tracer/diagnosis/tensor_lines.hpp"

#include "tracer/base/sizes.hpp"
#include "tracer/base/text.hpp"
#include "tracer/diagnosis/thresholds.hpp"
#include "tracer/state/source.hpp"

namespace cuguard {
namespace {

constexpr size_t lines_shown = 3;

/// "333 tensors of 16 MiB", if they could all be of one size.
std::string count_of(const Tally& tally) {
    const std::string count = counted(tally.count, "tensor");
    const bool are_alike = tally.count > 1 && tally.bytes % tally.count == 0 && tally.bytes / tally.count % 512 == 0;
    return are_alike ? fmt::format("{} of {}", count, format_size(tally.bytes / tally.count)) : count;
}

}  // namespace

std::vector<TensorLine> lines_of(const State& state, std::span<const TensorSite> sites, const FrameNamer& namer,
                                 Tally TensorSite::* share) {
    std::vector<TensorSite> largest_first(sites.begin(), sites.end());
    std::ranges::stable_sort(largest_first, std::greater{},
                             [&](const TensorSite& site) { return (site.*share).bytes; });

    std::vector<TensorLine> lines;
    std::map<std::string, size_t> index;
    for (const TensorSite& site : largest_first) {
        const Tally& tally = site.*share;
        if (tally.count == 0) continue;
        const Stack stack = state.stack(site.stack);
        const std::string place = origin_of(state, stack, namer);
        // Two files of one name are two places.
        const std::string file(own_python_frame(stack).value_or(PythonFrame{}).file);
        const auto [entry, added] = index.try_emplace(file + place, lines.size());
        if (added) lines.push_back({place, site.stack});
        Tally& sum = lines[entry->second].tally;
        sum = {saturating::add(sum.bytes, tally.bytes), saturating::add(sum.count, tally.count)};
    }
    std::ranges::stable_sort(lines, std::greater{}, [](const TensorLine& line) { return line.tally.bytes; });
    return lines;
}

std::vector<TensorLine> notable_lines(const Case& problem, std::span<const TensorSite> sites) {
    std::vector<TensorLine> lines = lines_of(problem.state, sites, problem.namer);
    uint64_t whole = 0;
    for (const TensorLine& line : lines) whole = saturating::add(whole, line.tally.bytes);
    size_t kept = std::min(lines.size(), lines_shown);
    while (kept > 1 && lines[kept - 1].tally.bytes < threshold::worth_mentioning.of(whole)) --kept;
    lines.resize(kept);
    return lines;
}

void say_line(const Case& problem, const TensorLine& line, std::string_view remark, Finding& finding) {
    const Stack stack = problem.state.stack(line.stack);
    std::string from = line.place.empty() ? "" : " from " + line.place;
    if (const std::string script = script_origin_of(problem.state, stack); !script.empty())
        from += ", called at " + script;
    finding.saw("{} is held by {}{}{}.", format_size(line.tally.bytes), count_of(line.tally), from, remark);
    if (const std::string text = source_text(problem.state, stack); !text.empty()) finding.saw("  {}", text);
}

void say_lines(const Case& problem, const PoolSummary& pool, Finding& finding) {
    for (const TensorLine& line : notable_lines(problem, pool.sites)) say_line(problem, line, "", finding);
}

std::string describe_pool(const PoolSummary& pool, const Shortage& card) {
    return fmt::format("{}'s pool has {} of this {} card, and its tensors take {} of that.", name_of(pool.kind),
                       format_size(pool.reserved), format_size(card.total), format_size(pool.allocated));
}

}  // namespace cuguard
