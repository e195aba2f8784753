#include "tools/report/report.hpp"

#include <fmt/format.h>

#include "tools/json.hpp"
#include "tools/names.hpp"
#include "tracer/text.hpp"

namespace cuguard {
namespace {

void print_verdicts(const State& state, const FrameNamer& namer) {
    const std::vector<Verdict> verdicts = diagnose(state, namer);
    const std::vector<Verdict> serious = unrecovered(verdicts);
    for (const Verdict& verdict : serious) {
        for (const std::string& line : lines_of(verdict)) fmt::print("  {}\n", line);
    }
    for (const Verdict& verdict : verdicts) {
        if (verdict.recovered) fmt::print("  Recovered: {}; cause: {}\n", verdict.headline, verdict.cause);
    }
    if (!serious.empty()) return;
    fmt::print("  No GPU call failed{}.\n", verdicts.empty() ? "" : " for good");
    if (!state.process.succeeded() && state.ledger.peak_bytes > 0) {
        fmt::print(
            "  An out-of-memory error inside a framework's own pool ({} here) is invisible to cuguard, and means "
            "that the batch must be smaller.\n",
            format_size(state.ledger.peak_bytes));
    }
}

void print_process(const Trace& trace, const FrameNamer& namer) {
    const State& state = trace.state;
    fmt::print("{} (pid {}) {}, after {} calls{}\n", program_of(state.process), state.process.header.pid,
               describe_ending(state.process), state.calls, state.process.simulated() ? " on a simulated card" : "");
    print_verdicts(state, namer);
    for (int device = 0; const Gpu& gpu : state.ledger.gpus) {
        fmt::print("  GPU {}: peak {}, {} never freed\n", device++, format_size(gpu.peak_bytes),
                   format_size(gpu.live_bytes));
    }
    for (const auto& [kind, done] : state.interventions)
        fmt::print("  cuguard {}\n", printable(done.first.text("text")));
    for (const std::string& line : caveats(trace)) fmt::print("  {}\n", line);
}

}  // namespace

int report(const ReportOptions& options) {
    const std::vector<Trace> traces = load_traces(options.path);
    const FrameNamer namer = make_namer();
    if (options.json) {
        print_json(summary_json(traces, namer));
    } else {
        for (const Trace& trace : traces) print_process(trace, namer);
    }
    return 0;
}

}  // namespace cuguard
