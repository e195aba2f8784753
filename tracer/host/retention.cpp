// Pruning goes trace by trace, since a service is one run for as long as it lives. The finished traces are ranked by
// what they are worth, and then by age. They are kept from the top down until the limits are reached.
#include "tracer/host/retention.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <ranges>
#include <set>
#include <tuple>
#include <vector>

#include "tracer/base/disk_room.hpp"
#include "tracer/base/log.hpp"
#include "tracer/base/sizes.hpp"
#include "tracer/base/system.hpp"
#include "tracer/base/text.hpp"
#include "tracer/host/liveness.hpp"
#include "tracer/host/runs.hpp"
#include "tracer/trace/format.hpp"

namespace cuguard {
namespace {

constexpr uint64_t most_bytes = 1024 * MiB;
constexpr size_t most_runs = 500;
/// This also bounds how long pruning takes.
constexpr size_t most_traces = 2000;

/// In seconds. A run this young may be about to get its next trace, and a trace this young its header.
constexpr time_t young = 60;
/// A writer that we cannot see is taken for dead after this long a silence.
constexpr time_t forgotten = time_t{30} * 24 * 3600;

/// Empty files in a run's directory.
constexpr const char* failed_mark = "/failed";
constexpr const char* succeeded_mark = "/succeeded";

/// From what is deleted first to what is deleted last.
enum class Worth : uint8_t {
    healthy,
    beside_failure,  ///< healthy, in a run that failed
    doubtful,        ///< ended without a word, which may have been a crash
    failed,
    in_use,  ///< never deleted
};

struct StoredTrace {
    std::string path;
    size_t run = 0;
    time_t changed = 0;
    uint64_t bytes = 0;
    Worth worth = Worth::healthy;
};

struct Run {
    std::string path;
    time_t changed = 0;
    std::vector<StoredTrace> traces;  ///< the oldest first
    bool may_go_on = false;
};

struct Limits {
    uint64_t bytes = most_bytes;
    uint64_t traces = most_traces;
};

/// Traces take at most a fifth of what would be free without them. Each may have a directory and a mark too.
Limits limits_for(const std::vector<Run>& runs, const DiskRoom& room) {
    uint64_t bytes = room.free_bytes;
    uint64_t files = room.free_files;
    for (const Run& run : runs) {
        for (const StoredTrace& trace : run.traces) bytes = saturating::add(bytes, trace.bytes);
        files = saturating::add(files, run.traces.size());
    }
    return {std::min(bytes / 5, most_bytes), std::min<uint64_t>(files / 10, most_traces)};
}

/// What is being kept.
class Budget {
public:
    explicit Budget(const Limits& limits) : limits_(limits) {}

    void add(const StoredTrace& trace) {
        bytes_ += trace.bytes;
        ++traces_;
        if (runs_.size() < most_runs) runs_.insert(trace.run);
    }

    /// Whether a trace that has been added was within the limits.
    bool covers(const StoredTrace& trace) const {
        return bytes_ <= limits_.bytes && traces_ <= limits_.traces && runs_.contains(trace.run);
    }

private:
    Limits limits_;
    uint64_t bytes_ = 0;
    size_t traces_ = 0;
    std::set<size_t> runs_;
};

/// Adds the run at `path`, if it is a real directory.
void add_run(std::vector<Run>& runs, const std::string& path) {
    struct stat status{};
    if (lstat(path.c_str(), &status) != 0 || !S_ISDIR(status.st_mode)) return;
    Run run{path, status.st_mtime};
    for (std::string& trace : traces_in(path)) {
        if (lstat(trace.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
        run.changed = std::max(run.changed, status.st_mtime);
        run.traces.push_back({std::move(trace), runs.size(), status.st_mtime, static_cast<uint64_t>(status.st_size)});
    }
    std::ranges::sort(run.traces, {}, &StoredTrace::changed);
    runs.push_back(std::move(run));
}

std::vector<Run> runs_in(const std::string& output) {
    std::vector<Run> runs;
    for (const std::string& name : list_directory(output)) add_run(runs, fmt::format("{}/{}", output, name));
    return runs;
}

bool is_within(const Limits& limits, const std::vector<Run>& runs) {
    Budget budget(limits);
    for (const Run& run : runs) {
        for (const StoredTrace& trace : run.traces) {
            budget.add(trace);
            if (!budget.covers(trace)) return false;
        }
    }
    return true;
}

/// The process that a run is named after, if that still runs: DATE-TIME-PID-SALT, or run-PID-START. Otherwise 0.
pid_t live_owner(const Run& run) {
    const auto fields = split(file_name(run.path), "-");
    const bool has_start = !fields.empty() && fields[0] == "run";
    if (fields.size() != (has_start ? 3 : 4)) return 0;
    const pid_t pid = parse_integer<pid_t>(fields[fields.size() - 2]).value_or(0);
    const std::optional<uint64_t> start = has_start ? parse_integer<uint64_t>(fields[2]) : std::nullopt;
    return is_alive(pid, start) ? pid : 0;
}

/// Pids are used again, so of the runs that are named after one, only the last can be its present holder's.
void find_runs_that_may_go_on(std::vector<Run>& runs, time_t now) {
    std::set<pid_t> owners;
    for (Run& run : runs | std::views::reverse) {
        const pid_t owner = live_owner(run);
        run.may_go_on = (owner != 0 && owners.insert(owner).second) || now - run.changed < young;
    }
}

bool may_be_written(const std::string& trace, const format::Header& header, time_t age) {
    const Writer writer = writer_of(trace, header);
    return writer == Writer::running || (writer == Writer::unknown && age < forgotten);
}

/// What a trace says of itself.
Worth own_worth(const StoredTrace& trace, time_t now) {
    const Descriptor file(open(trace.path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
    if (!file) return Worth::in_use;
    format::Header header{};
    std::ignore = pread(file.get(), &header, sizeof header, 0);
    const time_t age = now - trace.changed;
    if (header.magic != format::magic && age < young) return Worth::in_use;

    // A process that has recorded its ending is on its way out, if not gone.
    if (header.ending == format::Ending::none) {
        return may_be_written(trace.path, header, age) ? Worth::in_use : Worth::doubtful;
    }
    const bool succeeded = header.ending == format::Ending::exited && header.ending_code == 0;
    return succeeded ? Worth::healthy : Worth::failed;
}

bool has_mark(const Run& run, const char* mark) { return access((run.path + mark).c_str(), F_OK) == 0; }

void change_worth(Run& run, Worth from, Worth to) {
    for (StoredTrace& trace : run.traces) {
        if (trace.worth == from) trace.worth = to;
    }
}

/// Judges each trace by itself, and then by the company that it is in.
void appraise(Run& run, time_t now) {
    if (run.traces.empty()) return;
    for (StoredTrace& trace : run.traces) trace.worth = own_worth(trace, now);
    Worth& newest = run.traces.back().worth;
    const auto has_failed_trace = [&] {
        return std::ranges::count(run.traces, Worth::failed, &StoredTrace::worth) > 0;
    };

    if (has_mark(run, failed_mark)) {
        change_worth(run, Worth::doubtful, Worth::failed);
        if (!has_failed_trace()) newest = std::max(newest, Worth::failed);
    } else if (has_mark(run, succeeded_mark)) {
        change_worth(run, Worth::doubtful, Worth::healthy);
        change_worth(run, Worth::failed, Worth::doubtful);
    }
    // A run that goes on always has something to report on.
    if (run.may_go_on && newest == Worth::healthy) newest = Worth::in_use;
    if (has_failed_trace()) change_worth(run, Worth::healthy, Worth::beside_failure);
}

/// The finished traces that the limits leave no room for.
std::vector<const StoredTrace*> surplus_of(const std::vector<Run>& runs, const Limits& limits) {
    std::vector<const StoredTrace*> ranked;
    for (const Run& run : runs) {
        for (const StoredTrace& trace : run.traces) ranked.push_back(&trace);
    }
    // Traces in use take their room from the healthy ones only: a large job that is going well must not push out the
    // evidence of a failure. So they rank just below the doubtful ones.
    const auto rank = [](const StoredTrace* trace) {
        const bool in_use = trace->worth == Worth::in_use;
        return std::tuple(in_use ? Worth::beside_failure : trace->worth, in_use, trace->changed, trace->run);
    };
    std::ranges::sort(ranked, std::greater(), rank);

    Budget budget(limits);
    std::vector<const StoredTrace*> surplus;
    for (const StoredTrace* trace : ranked) {
        budget.add(*trace);
        if (!budget.covers(*trace) && trace->worth != Worth::in_use) surplus.push_back(trace);
    }
    return surplus;
}

void remove_directory(const Run& run) {
    for (const char* mark : {failed_mark, succeeded_mark}) unlink((run.path + mark).c_str());
    rmdir(run.path.c_str());
}

void prune(std::vector<Run>& runs, const std::string& directory, time_t now) {
    const Limits limits = limits_for(runs, DiskRoom(directory));
    if (is_within(limits, runs)) return;
    find_runs_that_may_go_on(runs, now);
    for (Run& run : runs) appraise(run, now);

    std::vector<size_t> deleted(runs.size());
    for (const StoredTrace* trace : surplus_of(runs, limits)) {
        unlink(trace->path.c_str());
        const Run& run = runs[trace->run];
        if (++deleted[trace->run] < run.traces.size() || run.may_go_on) continue;
        // A container that is still running has the directory mounted.
        if (std::ranges::all_of(run.traces, is_written_here, &StoredTrace::path)) remove_directory(run);
    }
}

/// The copy appears whole or not at all.
bool copy_into(const std::string& directory, const std::string& trace) {
    const std::string target = fmt::format("{}/{}", directory, file_name(trace));
    std::string draft = target + ".XXXXXX";
    const StandardDescriptorsFilled filled;
    const Descriptor from(open(trace.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
    const Descriptor to(mkostemp(draft.data(), O_CLOEXEC));
    if (!to) return false;
    ssize_t sent = 1;
    while (sent > 0 || (sent < 0 && errno == EINTR)) sent = sendfile(to.get(), from.get(), nullptr, 64 * MiB);
    if (sent == 0 && rename(draft.c_str(), target.c_str()) == 0) return true;
    unlink(draft.c_str());
    return false;
}

}  // namespace

void prune_runs(const std::string& output) {
    const time_t now = time(nullptr);
    std::vector<Run> runs = runs_in(output);
    for (const Run& run : runs) {
        if (run.traces.empty() && now - run.changed > forgotten) remove_directory(run);
    }
    prune(runs, output, now);
}

bool has_room_for_a_trace(const std::string& output) {
    const DiskRoom room(output);
    if (!room.is_tight()) return true;
    uint64_t bytes = 0;
    uint64_t files = 0;
    for (const Run& run : runs_in(output)) {
        for (const StoredTrace& trace : run.traces) bytes += trace.bytes;
        files += run.traces.size() + 1;
    }
    return bytes <= room.free_bytes / 2 && files <= room.free_files / 2;
}

void prune_run(const std::string& directory) {
    std::vector<Run> runs;
    add_run(runs, directory);
    prune(runs, directory, time(nullptr));
}

void record_outcome(const Settings& settings, const std::string& directory, bool failed) {
    if (!settings.write_trace || !settings.output.empty() || !is_private_directory(output_directory(settings))) return;
    const std::string mark = directory + (failed ? failed_mark : succeeded_mark);
    const Descriptor file(open(mark.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600));
}

std::string keep_traces(const Settings& settings, const Log& log, const std::string& directory, std::string_view part) {
    if (!settings.output.empty() || environment_value("SLURM_JOB_ID") == nullptr) return directory;
    const std::vector<std::string> traces = traces_in(directory, part);
    if (traces.empty()) return directory;
    for (const char* name : {"SLURM_SUBMIT_DIR", "HOME"}) {
        const char* base = environment_value(name);
        if (base == nullptr || base[0] != '/') continue;
        std::string kept = fmt::format("{}/cuguard-{}", base, file_name(directory));
        const bool made = mkdir(kept.c_str(), 0700) == 0;
        struct stat status{};
        if (lstat(kept.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) || status.st_uid != geteuid()) continue;
        if (!std::ranges::all_of(traces, [&](const std::string& trace) { return copy_into(kept, trace); })) {
            if (made) rmdir(kept.c_str());
            continue;
        }
        // Of all the job's ranks, one makes the directory.
        if (made) log.write(LogLevel::warn, "the traces of what failed in this job are kept in " + shell_quoted(kept));
        return kept;
    }
    return directory;
}

}  // namespace cuguard
