#include "tools/common/traces.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/common/unseen_pools.hpp"
#include "tracer/base/text.hpp"
#include "tracer/host/liveness.hpp"
#include "tracer/host/runs.hpp"

namespace cuguard {
namespace {

constexpr int most_attempts = 8;

Trace read_once(const std::string& path, Observer* observer, const OnRead& on_read, Start start) {
    const TraceFile file(path, on_read);
    Reader reader(file, start);
    Trace trace{path, State(reader), reader.cut_short()};
    const bool recorded_its_end = reader.header().ending != format::Ending::none;
    trace.state.process.vanished = !recorded_its_end && writer_of(path, reader.header()) != Writer::running;
    trace.pool_history.begin(trace.state);
    if (observer != nullptr) observer->begin(trace.state);
    while (const Event* event = reader.next()) {
        trace.pool_history.see(*event, trace.state);
        trace.state.apply(*event);
        if (observer != nullptr) observer->see(*event, trace.state);
    }
    trace.pool_history.finish(trace.state);
    // What happened between the last record and the end is unknown, so the ending says nothing about that record.
    if (trace.cut_short || reader.header().abandoned != 0) trace.state.ledger.open_creates.clear();
    return trace;
}

}  // namespace

TraceFile::TraceFile(const std::string& path, OnRead on_read)
    : file_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)), on_read_(std::move(on_read)) {
    struct stat status{};
    if (!file_ || fstat(file_.get(), &status) != 0) throw InputError(error_text(errno));
    if (!S_ISREG(status.st_mode)) throw InputError("it is not a regular file");
    if (status.st_size == 0) throw InputError("it is empty");
}

size_t TraceFile::read(uint64_t offset, void* into, size_t length) const {
    const ssize_t got = pread(file_.get(), into, length, static_cast<off_t>(offset));
    if (got < 0) throw InputError(error_text(errno));
    if (on_read_) on_read_(got);
    return got;
}

std::vector<std::string> find_traces(const std::string& path) {
    std::vector<std::string> ignored;
    std::string where = path.empty() ? output_directory(read_settings(ignored)) : path;
    while (where.size() > 1 && where.ends_with('/')) where.pop_back();
    struct stat status{};
    const bool exists = stat(where.c_str(), &status) == 0;
    if (!path.empty() && (!exists || eaccess(where.c_str(), R_OK) != 0)) {
        throw InputError(fmt::format("{}: {}", printable(where), error_text(errno)));
    }
    if (exists && !S_ISDIR(status.st_mode)) return {where};

    std::vector<std::string> traces = traces_in(where);
    if (!traces.empty()) return traces;
    std::pair<time_t, long> latest{};
    for (const std::string& name : list_directory(where)) {
        const std::string run = fmt::format("{}/{}", where, name);
        if (stat(run.c_str(), &status) != 0 || std::pair(status.st_mtim.tv_sec, status.st_mtim.tv_nsec) < latest)
            continue;
        if (auto found = traces_in(run); !found.empty()) {
            traces = std::move(found);
            latest = {status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
        }
    }
    if (!traces.empty()) return traces;
    throw InputError(
        fmt::format("there is no trace in {}. A process leaves one only if it calls CUDA.", printable(where)));
}

Trace load_trace(const std::string& path, Observer* observer, const OnRead& on_read, Start start) {
    for (int attempt = 1;; ++attempt) {
        try {
            return read_once(path, observer, on_read, start);
        } catch (const InputError& error) {
            if (dynamic_cast<const Overtaken*>(&error) != nullptr && attempt < most_attempts) continue;
            throw InputError(fmt::format("cannot read {}: {}", printable(path), error.what()));
        }
    }
}

std::vector<Trace> load_traces(const std::string& path) { return load_traces(find_traces(path), {}); }

std::vector<Trace> load_traces(const std::vector<std::string>& paths, const OnRead& on_read, Start start) {
    std::vector<Trace> traces;
    for (const std::string& file : paths) {
        try {
            traces.push_back(load_trace(file, nullptr, on_read, start));
        } catch (const InputError& error) {
            if (traces.empty() && &file == &paths.back()) throw;
            fmt::print(stderr, "cuguard: {}\n", error.what());
        }
    }
    std::ranges::stable_sort(traces, {}, [](const Trace& trace) { return trace.state.process.header.start_unix_ns; });
    return traces;
}

std::pair<bool, uint64_t> precedence(const Verdict& verdict) {
    return {verdict.failure == SIZE_MAX && verdict.cause == "unknown", verdict.unix_ns};
}

std::vector<std::string> caveats(const Trace& trace) {
    const State& state = trace.state;
    std::vector<std::string> lines;
    if (trace.cut_short) lines.emplace_back("The file was cut short. This is what precedes the cut.");
    if (const auto error = static_cast<int>(state.process.header.abandoned)) {
        lines.push_back(fmt::format("The trace ends early, because its file could not grow: {}.", error_text(error)));
    }
    const auto stall = static_cast<int>(state.process.header.past_stall);
    if (stall != 0) {
        lines.push_back(fmt::format("For a while the file could not grow: {}. {}", error_text(stall),
                                    state.dropped_calls > 0 ? "Recording went on afterwards." : "No call was lost."));
    }
    if (state.dropped_calls > 0) {
        lines.push_back(fmt::format("The oldest {} calls were dropped {}. The totals include them.",
                                    state.dropped_calls,
                                    stall != 0 ? "for lack of room" : "to stay within --max-trace or the disk's room"));
    }
    for (const fact::BlindSpot& spot : state.blind_spots) {
        lines.push_back(fmt::format("{} was opened with RTLD_DEEPBIND, which hides its CUDA calls from cuguard.",
                                    printable(spot.library)));
    }
    return lines;
}

std::vector<std::string> caveats_of_report(const Trace& trace) {
    std::vector<std::string> lines = caveats(trace);
    const bool is_whole = !trace.cut_short && trace.state.process.header.abandoned == 0;
    for (std::string& line : unseen_pools(trace.state, is_whole)) lines.push_back(std::move(line));
    return lines;
}

std::string program_of(const Process& process) {
    const std::string_view script = process.about.script;
    return printable(fmt::format("{}{}{}", process.about.program, script.empty() ? "" : " ", script));
}

}  // namespace cuguard
