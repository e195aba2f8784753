#include "tools/report/holders.hpp"

#include <fmt/format.h>

namespace cuguard {
namespace {

using Moment = Holders::Moment;
using Row = Holders::Row;

bool has_tensors(const Breakdown& breakdown) {
    return std::ranges::count(breakdown.parts, Part::Kind::tensors, &Part::kind) > 0;
}

/// Whether the end shows a job in the midst of its work, and not what it left behind.
bool ends_in_full_use(const Process& process, const Breakdown& end) {
    return process.header.ending != format::Ending::exited && has_tensors(end);
}

std::string name_of_end(const Process& process, const Breakdown& end) {
    if (!process.ended()) return "now";
    if (ends_in_full_use(process, end)) return "at the end";
    return "never freed";
}

std::vector<Moment> moments_of(const Member& member, int device) {
    const State& state = member.state();
    // A process that got no context has only NVML's figures.
    const bool known = static_cast<size_t>(device) < state.ledger.gpus.size();
    Breakdown peak = known ? at_peak(*member.trace, device) : Breakdown{};
    std::optional<Breakdown> failure = member.failure_on(device);
    const auto alike = [](const Share& a, const Share& b) {
        return a.stack == b.stack && a.tally.bytes == b.tally.bytes;
    };
    const bool coincide = failure && std::ranges::equal(peak.shares, failure->shares, alike);

    std::vector<Moment> moments;
    if (!coincide) moments.push_back({"peak", std::move(peak)});
    if (failure)
        moments.push_back({coincide && failure->held > 0 ? "peak and failure" : "failure", std::move(*failure)});
    Breakdown end = known ? at_end(state, device) : Breakdown{};
    moments.push_back({name_of_end(state.process, end), std::move(end)});
    return moments;
}

std::vector<Row> part_rows(std::span<const Moment> moments) {
    std::vector<Part> parts;
    for (const Moment& moment : moments) {
        for (const Part& part : moment.breakdown.parts) {
            if (std::ranges::count(parts, part.name, &Part::name) == 0) parts.push_back(part);
        }
    }
    std::ranges::stable_sort(parts, {}, &Part::kind);
    std::vector<Row> rows;
    for (const Part& part : parts) {
        Row& row = rows.emplace_back(Row{.label = part.name, .part = part.name, .kind = part.kind_name()});
        for (const Moment& moment : moments) {
            const auto found = std::ranges::find(moment.breakdown.parts, part.name, &Part::name);
            row.bytes.push_back(found != moment.breakdown.parts.end() ? found->bytes : 0);
        }
    }
    Row free{.label = "Free", .kind = "free"};
    for (const Moment& moment : moments)
        free.bytes.push_back(moment.breakdown.used ? static_cast<int64_t>(moment.breakdown.free()) : 0);
    if (std::ranges::any_of(moments, [](const Moment& m) { return m.breakdown.used.has_value(); }))
        rows.push_back(free);
    return rows;
}

std::string detail_of(const CallSite& site) {
    if (site.kind == Part::Kind::tensors && site.tally.count == 0) return site.part;
    if (site.kind == Part::Kind::tensors) return counted(site.tally.count, fmt::format("{} tensor", site.framework));
    if (site.kind == Part::Kind::allocations)
        return counted(site.tally.count, "allocation") + (site.part.ends_with(" pool") ? ", " + site.part : "");
    const std::string_view singular = std::string_view(site.part).substr(0, site.part.size() - 1);
    return site.tally.count > 0 ? counted(site.tally.count, singular) : "kept for " + site.part;
}

void add_remarks(Row& row, uint32_t stack, Places& places) {
    // The line that happened to need a handle first says nothing about it.
    if (row.kind == "handles") return;
    const Places::Remarks& remarks = places.remarks_on(stack);
    if (!remarks.called_at.empty()) row.detail += ", called at " + remarks.called_at;
    row.source = remarks.source;
}

std::vector<Row> site_rows(const State& state, std::span<const Moment> moments, size_t top, const FrameNamer& namer) {
    struct Candidate {
        Row row;
        uint32_t stack = 0;
        bool listed = false;
    };
    Places places(state, namer);
    std::vector<Candidate> all;
    std::map<std::tuple<std::string, std::string_view, std::string>, size_t> index;
    for (size_t column = 0; column < moments.size(); ++column) {
        for (size_t place = 0; const CallSite& site : call_sites(moments[column].breakdown.shares, places)) {
            const auto [entry, added] = index.try_emplace({site.where, site.file, site.part}, all.size());
            if (added) {
                all.push_back({{site.where, detail_of(site), site.part, Part{site.kind}.kind_name(),
                                std::vector<int64_t>(moments.size())},
                               site.stack});
            }
            all[entry->second].row.bytes[column] = static_cast<int64_t>(site.tally.bytes);
            all[entry->second].listed |= place++ < top;
        }
    }
    // A line that says "1 more" may as well name it.
    const size_t unlisted = std::ranges::count(all, false, &Candidate::listed);
    std::vector<Row> rows;
    Row rest{.label = counted(unlisted, "more call site"), .bytes = std::vector<int64_t>(moments.size())};
    for (Candidate& candidate : all) {
        if (candidate.listed || unlisted == 1) {
            add_remarks(candidate.row, candidate.stack, places);
            rows.push_back(std::move(candidate.row));
        } else {
            std::ranges::transform(rest.bytes, candidate.row.bytes, rest.bytes.begin(), std::plus<uint64_t>{});
        }
    }
    if (unlisted > 1) rows.push_back(std::move(rest));
    return rows;
}

}  // namespace

Holders::Holders(const Member& member, int device, size_t top, const FrameNamer& namer)
    : moments(moments_of(member, device)),
      measured(moments.size() - (ends_in_full_use(member.process(), moments.back().breakdown) ? 0 : 1)),
      parts(part_rows(std::span(moments).first(measured))),
      sites(site_rows(member.state(), moments, top, namer)) {
    const Breakdown& first = moments.front().breakdown;
    std::string about = device_name(member.state(), device);
    if (first.total != 0) about += (about.empty() ? "" : ", ") + format_size(first.total);
    title = fmt::format("GPU {}{}", device, about.empty() ? "" : " (" + about + ")");
    if (!first.used) note = "Free memory was never read, so the context and other processes are not counted.";
}

}  // namespace cuguard
