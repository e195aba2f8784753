#include "tools/report/growth_notice.hpp"

#include <fmt/ranges.h>

#include "tracer/base/text.hpp"
#include "tracer/state/source.hpp"

namespace cuguard {
namespace {

std::string place_of(const State& state, const TensorLine& line) {
    const std::string script = script_origin_of(state, state.stack(line.stack));
    if (script.empty()) return line.place;
    return fmt::format("{} (called at {})", line.place, script);
}

std::string subject_of(std::span<const std::string> places) {
    if (places.empty()) return "Something keeps";
    if (places.size() == 1) return places.front() + " keeps";
    return fmt::format("{} and {} keep", fmt::join(places.first(places.size() - 1), ", "), places.back());
}

}  // namespace

GrowthNotice growth_notice(const State& state, const Growing& growing) {
    GrowthNotice notice;
    std::vector<std::string> places;
    for (const TensorLine& line : growing.lines) {
        places.push_back(printable(place_of(state, line)));
        const std::string source = source_text(state, state.stack(line.stack));
        if (!source.empty()) notice.sources.push_back(printable(source));
    }
    notice.text = fmt::format("{} growing, by {} a step: {}'s tensors on GPU {} gained {} in {}.", subject_of(places),
                              format_size(growing.per_step), name_of(growing.kind), growing.device,
                              format_size(growing.bytes), counted(growing.steps, "step"));
    return notice;
}

}  // namespace cuguard
