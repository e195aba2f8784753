#include "tracer/host/retention.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>

#include "tracer/base/log.hpp"
#include "tracer/base/system.hpp"
#include "tracer/base/text.hpp"
#include "tracer/host/runs.hpp"
#include "tracer/trace/format.hpp"

namespace cuguard {
namespace {

constexpr uint64_t most_bytes = 1024 * MiB;
constexpr size_t most_runs = 500;

/// In seconds. A run this young may be about to get its first trace, or its next.
constexpr time_t young = 60;
/// A writer that we cannot see is taken for dead after this long a silence.
constexpr time_t forgotten = time_t{30} * 24 * 3600;

struct Run {
    std::string path;
    time_t changed = 0;
    uint64_t bytes = 0;
    std::vector<std::string> traces;
};

enum class Standing : uint8_t { healthy, failed, live };

std::vector<Run> list_runs(const std::string& output) {
    std::vector<Run> runs;
    for (const std::string& name : list_directory(output)) {
        Run run{fmt::format("{}/{}", output, name)};
        struct stat status{};
        if (lstat(run.path.c_str(), &status) != 0 || !S_ISDIR(status.st_mode)) continue;
        run.changed = status.st_mtime;
        for (std::string& trace : traces_in(run.path)) {
            if (lstat(trace.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
            run.changed = std::max(run.changed, status.st_mtime);
            run.bytes += status.st_size;
            run.traces.push_back(std::move(trace));
        }
        runs.push_back(std::move(run));
    }
    std::ranges::sort(runs, {}, &Run::changed);
    return runs;
}

/// Whether the process that a run is named after still runs: DATE-TIME-PID-SALT, or run-PID-START.
bool has_live_owner(const Run& run) {
    const auto fields = split(file_name(run.path), "-");
    if (fields.size() != (fields.empty() || fields[0] == "run" ? 3 : 4)) return false;
    const auto status = process_status(parse_integer<pid_t>(fields[fields.size() - 2]).value_or(0));
    return status && (fields[0] != "run" || parse_integer<uint64_t>(fields[2]) == status->start);
}

Standing standing_of(const std::string& trace, time_t age) {
    const Descriptor file(open(trace.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
    format::Header header{};
    if (!file) return Standing::live;
    std::ignore = pread(file.get(), &header, sizeof header, 0);
    if (is_written_here(trace)) {
        const auto writer = process_status(static_cast<pid_t>(header.pid));
        if (writer && writer->start == header.process_start && writer->state != 'Z') return Standing::live;
    } else if (header.ending == format::Ending::none && age < forgotten) {
        return Standing::live;
    }
    return header.ending == format::Ending::exited && header.ending_code == 0 ? Standing::healthy : Standing::failed;
}

Standing standing_of(const Run& run, time_t age) {
    if (age < young || has_live_owner(run)) return Standing::live;
    Standing standing = Standing::healthy;
    for (const std::string& trace : run.traces) standing = std::max(standing, standing_of(trace, age));
    return standing;
}

/// The copy appears whole or not at all.
bool copy_into(const std::string& directory, const std::string& trace) {
    const std::string target = fmt::format("{}/{}", directory, file_name(trace));
    std::string draft = target + ".XXXXXX";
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
    const std::vector<Run> runs = list_runs(output);
    uint64_t bytes = 0;
    size_t count = 0;
    for (const Run& run : runs) {
        bytes += run.bytes;
        count += run.traces.empty() ? 0 : 1;
        if (run.traces.empty() && now - run.changed > forgotten) rmdir(run.path.c_str());
    }
    const auto too_full = [&] { return bytes > most_bytes || count > most_runs; };
    const auto remove = [&](const Run& run) {
        for (const std::string& trace : run.traces) unlink(trace.c_str());
        // A container that is still running has the directory mounted.
        if (std::ranges::all_of(run.traces, is_written_here)) rmdir(run.path.c_str());
        bytes -= run.bytes;
        --count;
    };

    std::vector<const Run*> failed;
    for (const Run& run : runs) {
        if (!too_full() || run.traces.empty()) continue;
        const Standing standing = standing_of(run, now - run.changed);
        if (standing == Standing::healthy) remove(run);
        if (standing == Standing::failed) failed.push_back(&run);
    }
    for (const Run* run : failed) {
        if (too_full()) remove(*run);
    }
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
