#include "tools/dump/dump.hpp"

#include <unistd.h>

#include "tools/dump/printer.hpp"

namespace cuguard {
namespace {

/// A trace lists calls as they return, so inner ones come first. This holds them back until the outer one has come.
class OuterFirst : public Observer {
public:
    explicit OuterFirst(Printer& printer) : printer_(printer) {}

    void begin(const State& state) override {
        if (began_)
            fmt::print(
                stderr,
                "cuguard: the process overwrote calls that had yet to be read; starting again from its oldest\n");
        began_ = true;
        held_.clear();
        pools_.clear();
        for (const PoolSummary& pool : state.pools()) pools_.push_back({.kind = pool.kind, .device = pool.device});
    }

    void see(const Event& event, const State& state) override {
        if (event.kind == Event::Kind::note) printer_.note(event.note, state);
        if (event.kind == Event::Kind::pool_sample) pass_sample(event, state);
        if (event.kind == Event::Kind::tensor) pass_tensor(event, state);
        if (event.kind != Event::Kind::call || event.call.is(Call::started)) return;
        if (event.call.depth > 0) return held_[event.call.place.thread].push_back(event.call);
        printer_.call(event.call, state);
        if (const auto inner = held_.find(event.call.place.thread); inner != held_.end()) {
            release(inner->second, state);
            held_.erase(inner);
        }
        printer_.flush(false);
    }

    void end(const State& state) {
        for (const auto& [thread, creates] : state.ledger.open_creates)
            held_[thread].insert(held_[thread].end(), creates.begin(), creates.end());
        for (auto& [thread, calls] : held_) release(calls, state);
    }

private:
    void pass_sample(const Event& event, const State& state) {
        if (event.sample.id < pools_.size()) pools_[event.sample.id].allocated = event.sample.allocated;
        printer_.sample(event.time, event.sample, state);
        printer_.flush(false);
    }

    void pass_tensor(const Event& event, const State& state) {
        if (event.tensor.pool >= pools_.size()) return;
        TensorEvent& latest = pools_[event.tensor.pool];
        latest.time = event.time;
        latest.change = event.tensor;
        if (latest.allocated) *latest.allocated += static_cast<uint64_t>(event.tensor.bytes);
        printer_.tensor(latest, state);
        printer_.flush(false);
    }

    void release(std::vector<Call>& calls, const State& state) {
        std::ranges::stable_sort(calls, {}, [](const Call& call) { return std::pair(call.start, call.depth); });
        for (const Call& call : calls) printer_.call(call, state);
    }

    Printer& printer_;
    bool began_ = false;
    std::map<uint32_t, std::vector<Call>> held_;
    std::vector<TensorEvent> pools_;  ///< the latest of each
};

}  // namespace

void Printer::flush(bool now) {
    if (!now && buffer_.size() < 64 * KiB) return;
    if (std::fwrite(buffer_.data(), 1, buffer_.size(), stdout) != buffer_.size()) {
        throw std::runtime_error("cannot write the output: " + error_text(errno));
    }
    buffer_.clear();
}

int dump(const DumpOptions& options) {
    const bool binary = options.format == "perfetto";
    if (binary && isatty(STDOUT_FILENO) != 0)
        throw InputError("Perfetto's format is binary; add `> run.pftrace`, and open that file in ui.perfetto.dev");
    const std::unique_ptr<Printer> printer = binary                      ? perfetto_printer()
                                             : options.format == "jsonl" ? jsonl_printer()
                                                                         : text_printer();
    bool any = false;
    for (const std::string& path : find_traces(options.path)) {
        OuterFirst order(*printer);
        try {
            const Trace trace = load_trace(path, &order);
            order.end(trace.state);
            printer->end_process(trace);
            for (const std::string& line : caveats(trace))
                fmt::print(stderr, "cuguard: pid {}: {}\n", trace.state.process.header.pid, line);
            any = true;
        } catch (const InputError& error) {
            fmt::print(stderr, "cuguard: {}\n", error.what());
        }
    }
    printer->end();
    printer->flush(true);
    return any ? 0 : 2;
}

}  // namespace cuguard
