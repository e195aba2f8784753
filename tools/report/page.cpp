#include "tools/report/page.hpp"

#include <fmt/format.h>

#include "tools/common/json.hpp"
#include "tools/report/flame.hpp"
#include "tools/report/history.hpp"
#include "tools/report/holders.hpp"
#include "tools/report/terminal.hpp"
#include "tracer/base/text.hpp"
#include "tracer/calls/status.hpp"

// From page/assets.S.
extern "C" const char cuguard_page_head[], cuguard_page_tail[];

namespace cuguard {
namespace {

// The page's budget, which the processes that are shown in detail share. With the chart library it stays under 10 MB.
constexpr size_t detailed_members = 16;
constexpr size_t listed_members = 4096;
constexpr size_t all_stretches = 4000;
constexpr size_t all_calls = 6000;
constexpr size_t all_flame_nodes = 6000;
// More than this in one chart would slow the browser.
constexpr size_t most_stretches = 1500;
constexpr size_t most_flame_nodes = 600;
constexpr size_t sites_shown = 8;
constexpr size_t longest_label = 160;

/// Keeps both ends, since a long C++ name ends with its file and line.
std::string shortened(const std::string& label) {
    if (label.size() <= longest_label) return label;
    const auto boundary = [&](size_t at) {
        while ((label[at] & 0xc0) == 0x80) --at;
        return at;
    };
    return label.substr(0, boundary(longest_label / 2)) + "…" +
           label.substr(boundary(label.size() - longest_label / 2));
}

Json rows_json(const std::vector<Holders::Row>& rows) {
    Json list = Json::array();
    for (const Holders::Row& row : rows) {
        list.push_back({{"label", shortened(row.label)},
                        {"detail", row.detail},
                        {"part", row.part},
                        {"kind", row.kind},
                        {"bytes", row.bytes},
                        {"source", row.source}});
    }
    return list;
}

/// Empty if the call succeeded.
std::string outcome_of(const Call& call) {
    if (call.is(Call::started)) return "has not returned";
    if (call.is(Call::in_pool)) return "no room";
    if (call.status == 0) return {};
    return std::string(status_name(call.info().api, call.status));
}

/// One process's part of the page. Long lists are of arrays, whose fields page.js names.
class Detail {
public:
    Detail(const Member& member, const History& history, size_t flame_nodes, const FrameNamer& namer)
        : member_(member), state_(member.state()), history_(history), flame_nodes_(flame_nodes), namer_(namer) {}

    Json json() {
        Json gpus = Json::array();
        for (const int device : member_.devices()) gpus.push_back(gpu(device));
        Json interventions = Json::array();
        for (const auto& [time, intervention] : history_.interventions)
            interventions.push_back({seconds(time), printable(intervention.text)});
        Json calls = Json::array();
        for (const History::Entry& entry : history_.calls) calls.push_back(call(entry));
        return {{"name", member_.name()},
                {"summary", member_.summary()},
                {"start", seconds(history_.start)},
                {"end", seconds(history_.tensors.end())},
                {"gpus", std::move(gpus)},
                {"interventions", std::move(interventions)},
                {"callCount", state_.calls},
                {"calls", std::move(calls)},
                {"origins", origins_}};
    }

private:
    double seconds(Ticks time) const { return static_cast<double>(state_.process.duration(time).count()) / 1e9; }

    Json gpu(int device) const {
        const Holders holders(member_, device, sites_shown, namer_);
        Json moments = Json::array();
        for (const auto& [name, breakdown] : holders.moments) {
            Json flame = Json::array();
            for (const FlameNode& node : flame_graph(state_, breakdown, flame_nodes_, namer_))
                flame.push_back({node.parent, shortened(node.label), node.bytes, int{node.own}});
            moments.push_back({{"name", name}, {"flame", std::move(flame)}});
        }
        Json points = Json::array();
        const auto series = history_.gpus.find(device);
        const bool changed = series != history_.gpus.end();
        for (const Point& point : changed ? std::span(series->second.points) : std::span<const Point>())
            points.push_back({seconds(point.time), point.live, point.inside, point.hidden, point.rest, point.pooled});
        const Gpu ledger = static_cast<size_t>(device) < state_.ledger.gpus.size() ? state_.ledger.gpus[device] : Gpu{};
        return {{"device", device},
                {"title", holders.title},
                {"note", holders.note},
                {"total", holders.moments.front().breakdown.total},
                {"peak", ledger.peak_bytes},
                {"peakTime", seconds(ledger.peak_time)},
                {"moments", std::move(moments)},
                {"parts", rows_json(holders.parts)},
                {"sites", rows_json(holders.sites)},
                {"measured", holders.measured},
                {"points", std::move(points)},
                {"tensors", tensors(device)},
                {"thinned", changed && series->second.thinned}};
    }

    /// Null if no pool was seen there.
    Json tensors(int device) const {
        const auto found = history_.tensors.gpus.find(device);
        if (found == history_.tensors.gpus.end()) return {};
        const TensorHistory::Card& card = found->second;
        Json lines = Json::array();
        for (const std::string& line : card.lines) lines.push_back(shortened(printable(line)));
        Json points = Json::array();
        for (const TensorPoint& point : card.series.points) {
            Json& row = points.emplace_back(Json{seconds(point.time), point.allocated, point.highest});
            for (const uint64_t bytes : std::span(point.lines).first(card.lines.size())) row.push_back(bytes);
        }
        return {{"lines", std::move(lines)},
                {"points", std::move(points)},
                {"peak", card.peak},
                {"peakTime", seconds(card.peak_time)},
                {"sampled", state_.process.about.tensors != "all"}};
    }

    Json call(const History::Entry& entry) {
        const Call& call = entry.call;
        const auto [origin, added] = origin_index_.try_emplace(call.stack, origins_.size());
        if (added) origins_.push_back(shortened(printable(origin_of(state_, state_.stack(call.stack), namer_))));
        const std::string text = describe(call);
        const size_t open = text.find('(') + 1;
        const bool is_create = call.info().effect == Effect::create;
        const bool failed = call.is(Call::started) || is_failure(call);
        return {seconds(call.start),
                state_.process.duration(call.end - call.start).count(),
                call.depth,
                call.name(),
                text.substr(open, text.find(')') - open),
                outcome_of(call),
                failed      ? "failure"
                : is_create ? "create"
                            : "",
                call.info().effect == Effect::allocate ? call.bytes()
                : is_create                            ? call.memory.cost()
                                                       : 0,
                call.device(),
                entry.live,
                origin->second};
    }

    const Member& member_;
    const State& state_;
    const History& history_;
    size_t flame_nodes_;
    const FrameNamer& namer_;
    std::map<uint32_t, size_t> origin_index_;
    std::vector<std::string> origins_;
};

Json details_json(std::span<const Member> members, const FrameNamer& namer) {
    std::vector<std::string> paths;
    size_t gpus = 0;
    for (const Member& member : members) {
        paths.push_back(member.trace->path);
        gpus += std::max<size_t>(member.devices().size(), 1);
    }
    const History::Budget budget{std::clamp<size_t>(all_stretches / gpus, 1, most_stretches),
                                 all_calls / members.size()};
    const size_t flame_nodes = std::clamp<size_t>(all_flame_nodes / 3 / gpus, 1, most_flame_nodes);
    Progress progress(paths);
    Json details = Json::array();
    for (const Member& member : members) {
        const History history(*member.trace, budget, namer, progress.on_read());
        details.push_back(Detail(member, history, flame_nodes, namer).json());
    }
    return details;
}

Json page_json(const Overview& overview, const FrameNamer& namer) {
    Json verdicts = Json::array();
    for (const auto& [first, also] : overview.verdicts) {
        verdicts.push_back({{"headline", lines_of(first).front()},
                            {"cause", first.cause},
                            {"likely", first.likely},
                            {"evidence", first.evidence},
                            {"advice", first.advice},
                            {"also", also}});
    }
    Json growth = Json::array();
    for (const GrowthNotice& notice : overview.growth)
        growth.push_back({{"text", notice.text}, {"sources", notice.sources}});
    const std::span members(overview.members);
    Json rows = Json::array();
    for (const Member& member : members.first(std::min(members.size(), listed_members))) rows.push_back(member.row());
    return {{"version", CUGUARD_VERSION},
            {"title", overview.title},
            {"simulated", overview.simulated},
            {"verdicts", std::move(verdicts)},
            {"outcome", overview.outcome},
            {"growth", std::move(growth)},
            {"recovered", overview.recovered},
            {"interventions", overview.interventions},
            {"caveats", overview.caveats},
            {"memberCount", members.size()},
            {"columns", member_columns},
            {"rows", std::move(rows)},
            {"details", details_json(members.first(std::min(members.size(), detailed_members)), namer)}};
}

/// Inside a script element, only `<` can start anything that HTML acts on.
std::string inert(const Json& json) {
    std::string text;
    for (const char c : json.dump()) c == '<' ? text += "\\u003c" : text += c;
    return text;
}

}  // namespace

void write_page(const Overview& overview, const std::string& path, const FrameNamer& namer) {
    if (path.ends_with(format::extension)) {
        throw InputError(
            fmt::format("--html names the page to write, but {} is a trace; try: cuguard report {} --html report.html",
                        printable(path), shell_quoted(path)));
    }
    const std::string page = cuguard_page_head + inert(page_json(overview, namer)) + cuguard_page_tail;
    std::FILE* file = std::fopen(path.c_str(), "we");
    const bool written = file != nullptr && std::fwrite(page.data(), 1, page.size(), file) == page.size();
    if (file == nullptr || std::fclose(file) != 0 || !written)
        throw InputError(fmt::format("cannot write {}: {}", shell_quoted(path), error_text(errno)));
    fmt::print(stderr, "cuguard: wrote {}\n", shell_quoted(path));
}

}  // namespace cuguard
