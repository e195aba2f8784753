#include "tools/common/json.hpp"

#include <fmt/format.h>

#include "tools/common/pool_shares.hpp"
#include "tools/common/pools_json.hpp"
#include "tracer/base/text.hpp"

namespace cuguard {
namespace {

constexpr size_t sites_listed = 10;

Json part_json(const Part& part) { return {{"kind", part.kind_name()}, {"name", part.name}, {"bytes", part.bytes}}; }

/// A pool is one part whether or not it was seen. If it was, its tensors and its idle cache are parts of that part.
Json parts_json(std::span<const Part> parts) {
    Json list = Json::array();
    std::map<std::string_view, size_t> place_of_pool;
    for (const Part& part : parts) {
        if (part.framework.empty()) {
            list.push_back(part_json(part));
            continue;
        }
        const auto [place, added] = place_of_pool.try_emplace(part.framework, list.size());
        if (added) list.push_back(part_json({Part::Kind::allocations, pool_name(part.framework)}));
        Json& pool = list[place->second];
        pool["bytes"] = static_cast<int64_t>(pool["bytes"].get<uint64_t>() + part.bytes);
        if (part.kind != Part::Kind::unopened_pool) pool["parts"].push_back(part_json(part));
    }
    return list;
}

Json site_json(const CallSite& site, Places& places) {
    const Places::Remarks& remarks = places.remarks_on(site.stack);
    return {{"where", site.where},
            {"part", site.framework.empty() ? site.part : pool_name(site.framework)},
            {"bytes", site.tally.bytes},
            {"count", site.tally.count},
            {"kind", Part{site.kind}.kind_name()},
            {"called_at", text_json(remarks.called_at)},
            {"source", text_json(remarks.source)}};
}

Json breakdown_json(const Breakdown& breakdown, Places& places) {
    Json sites = Json::array();
    for (const CallSite& site : call_sites(breakdown.shares, places)) {
        if (sites.size() == sites_listed) break;
        sites.push_back(site_json(site, places));
    }
    return {{"total_bytes", breakdown.total},
            {"used_bytes", breakdown.used ? Json(*breakdown.used) : Json()},
            {"held_bytes", breakdown.held},
            {"parts", parts_json(breakdown.parts)},
            {"sites", std::move(sites)}};
}

Json gpus_json(const Trace& trace, Places& places) {
    const State& state = trace.state;
    Json gpus = Json::array();
    for (const int device : devices_of(state)) {
        const Gpu& gpu = state.ledger.gpus[device];
        const std::string name = device_name(state, device);
        gpus.push_back({{"device", device},
                        {"name", name.empty() ? Json() : Json(name)},
                        {"total_bytes", gpu.total},
                        {"peak_bytes", gpu.peak_bytes},
                        {"live_bytes", gpu.live_bytes},
                        {"at_peak", breakdown_json(at_peak(trace, device), places)},
                        {"at_end", breakdown_json(at_end(state, device), places)}});
    }
    return gpus;
}

Json process_json(const Trace& trace, Places& places, const FrameNamer& namer) {
    const State& state = trace.state;
    const fact::Process& about = state.process.about;
    Json interventions = Json::array();
    for (const auto& [kind, done] : state.interventions) {
        interventions.push_back(fact_json(done.first));
        interventions.back()["count"] = done.count;
    }
    Json under_way = Json::array();
    for (const auto& [thread, creates] : state.ledger.open_creates) {
        if (!state.process.ended()) under_way.push_back(+creates.front().info().name);
    }
    return {{"pid", state.process.header.pid},
            {"rank", optional_json(state.process.about.rank)},
            {"program", printable(about.program)},
            {"script", text_json(about.script)},
            {"host", text_json(about.host)},
            {"ending", describe_ending(state.process)},
            {"peak_bytes", state.ledger.peak_bytes},
            {"live_bytes", state.ledger.live_bytes},
            {"host_peak_bytes", state.ledger.host_peak_bytes},
            {"host_live_bytes", state.ledger.host_bytes},
            {"calls", state.calls},
            {"dropped_calls", state.dropped_calls},
            {"gpus", gpus_json(trace, places)},
            {"pools", pools_json(trace, places, namer)},
            {"interventions", interventions},
            {"creates_under_way", under_way},
            {"caveats", caveats_of_report(trace)},
            {"trace", printable(trace.path)}};
}

Json failure_json(const State& state, const Verdict& verdict, Places& places, const FrameNamer& namer) {
    const std::optional<Breakdown> memory = at_failure(state, verdict);
    return {{"pid", verdict.pid},
            {"rank", optional_json(state.process.about.rank)},
            {"host", text_json(state.process.about.host)},
            {"call", verdict.call},
            {"status", verdict.status},
            {"cause", verdict.cause},
            {"likely", verdict.likely},
            {"recovered", verdict.recovered},
            {"count", verdict.count},
            {"device", verdict.device != no_device ? Json(verdict.device) : Json()},
            {"evidence", verdict.evidence},
            {"advice", verdict.advice},
            {"memory", memory ? breakdown_json(*memory, places) : Json()},
            {"stack", stack_json(state, state.stack(verdict.stack), namer)}};
}

}  // namespace

Json text_json(std::string_view text) {
    if (text.empty()) return {};
    return printable(text);
}

void JsonWriter::operator()(const fact::Environment::Variables& variables) const {
    for (const auto& [name, value] : variables) object[printable(name)] = printable(value);
}

Json stack_json(const State& state, const Stack& stack, const FrameNamer& namer) {
    Json python = Json::array();
    for (const PythonFrame& frame : stack.python) {
        python.push_back(
            {{"file", printable(frame.file)}, {"line", frame.line}, {"function", printable(frame.function)}});
    }
    Json native = Json::array();
    for (const NativeFrame& frame : stack.native) native.push_back(printable(describe(state, frame, namer)));
    return {{"thread", printable(stack.thread_name)}, {"python", python}, {"native", native}};
}

Json failure_json(const State& state, const Verdict& verdict, const FrameNamer& namer) {
    Places places(state, namer);
    return failure_json(state, verdict, places, namer);
}

Json summary_json(std::span<const Trace> traces, const FrameNamer& namer) {
    Json processes = Json::array();
    std::multimap<std::pair<bool, uint64_t>, Json> by_time;
    for (const Trace& trace : traces) {
        Places places(trace.state, namer);
        processes.push_back(process_json(trace, places, namer));
        for (const Verdict& verdict : diagnose(trace.state, namer))
            by_time.emplace(precedence(verdict), failure_json(trace.state, verdict, places, namer));
    }
    Json failures = Json::array();
    for (auto& [time, failure] : by_time) failures.push_back(std::move(failure));
    const bool simulated =
        std::ranges::any_of(traces, [](const Trace& trace) { return trace.state.process.simulated(); });
    return {{"schema", 1},
            {"simulated", simulated},
            {"processes", std::move(processes)},
            {"failures", std::move(failures)}};
}

void print_json(const Json& json) { fmt::print("{}\n", json.dump(2)); }

}  // namespace cuguard
