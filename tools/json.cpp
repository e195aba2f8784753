#include "tools/json.hpp"

#include <fmt/format.h>

#include "tracer/text.hpp"

namespace cuguard {
namespace {

Json text_or_null(const Note& note, std::string_view key) {
    return note.has(key) ? Json(printable(note.text(key))) : Json();
}

Json gpus_json(const State& state) {
    Json gpus = Json::array();
    for (int device = 0; const Gpu& gpu : state.ledger.gpus) {
        const auto note = state.devices.find(device);
        if (gpu.total != 0 || gpu.peak_bytes != 0) {
            gpus.push_back({{"device", device},
                            {"name", note != state.devices.end() ? text_or_null(note->second, "name") : Json()},
                            {"total_bytes", gpu.total},
                            {"peak_bytes", gpu.peak_bytes},
                            {"live_bytes", gpu.live_bytes}});
        }
        ++device;
    }
    return gpus;
}

Json process_json(const Trace& trace) {
    const State& state = trace.state;
    const Note& about = state.process.about;
    Json interventions = Json::array();
    for (const auto& [kind, done] : state.interventions) {
        interventions.push_back(
            {{"kind", printable(kind)}, {"text", printable(done.first.text("text"))}, {"count", done.count}});
    }
    return {{"pid", state.process.header.pid},
            {"rank", about.has("rank") ? Json(about.number("rank")) : Json()},
            {"program", printable(about.text("program"))},
            {"script", text_or_null(about, "script")},
            {"host", text_or_null(about, "host")},
            {"ending", describe_ending(state.process)},
            {"peak_bytes", state.ledger.peak_bytes},
            {"live_bytes", state.ledger.live_bytes},
            {"host_peak_bytes", state.ledger.host_peak_bytes},
            {"host_live_bytes", state.ledger.host_bytes},
            {"calls", state.calls},
            {"dropped_calls", state.dropped_calls},
            {"gpus", gpus_json(state)},
            {"interventions", interventions},
            {"caveats", caveats(trace)},
            {"trace", printable(trace.path)}};
}

}  // namespace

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
    return {{"pid", verdict.pid},
            {"call", verdict.call},
            {"status", verdict.status},
            {"cause", verdict.cause},
            {"likely", verdict.likely},
            {"recovered", verdict.recovered},
            {"count", verdict.count},
            {"device", verdict.device != no_device ? Json(verdict.device) : Json()},
            {"evidence", verdict.evidence},
            {"advice", verdict.advice},
            {"stack", stack_json(state, state.stack(verdict.stack), namer)}};
}

Json summary_json(std::span<const Trace> traces, const FrameNamer& namer) {
    Json processes = Json::array();
    std::multimap<uint64_t, Json> by_time;
    for (const Trace& trace : traces) {
        processes.push_back(process_json(trace));
        for (const Verdict& verdict : diagnose(trace.state, namer))
            by_time.emplace(verdict.unix_ns, failure_json(trace.state, verdict, namer));
    }
    Json failures = Json::array();
    for (auto& [time, failure] : by_time) failures.push_back(std::move(failure));
    const bool simulated =
        std::ranges::any_of(traces, [](const Trace& trace) { return trace.state.process.simulated(); });
    return {{"schema", 1}, {"simulated", simulated}, {"processes", processes}, {"failures", failures}};
}

void print_json(const Json& json) { fmt::print("{}\n", json.dump(2)); }

}  // namespace cuguard
