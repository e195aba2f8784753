#include "tracer/host/runs.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>

#include "tracer/base/disk_room.hpp"
#include "tracer/base/system.hpp"
#include "tracer/base/text.hpp"
#include "tracer/host/retention.hpp"
#include "tracer/trace/format.hpp"

namespace cuguard {
namespace {

[[noreturn]] void fail(std::string_view what, std::string_view path) {
    throw InputError(fmt::format("cannot {} {}: {}", what, printable(path), error_text(errno)));
}

std::string_view variable(std::string_view name) {
    const char* value = environment_value(name);
    return value != nullptr ? value : "";
}

bool is_on(std::string_view name) { return is_one_of(lowercase(trim(variable(name))), "1 true yes on"); }
bool readable_by_all() { return is_on(readable_variable); }

uint32_t digest(const std::string& text) { return static_cast<uint32_t>(std::hash<std::string>{}(text)); }

/// Stands for this host and pid namespace.
std::string site() {
    char host[256] = {};
    gethostname(host, sizeof host - 1);
    return fmt::format("-h{:08x}-", digest(host + read_link("/proc/self/ns/pid")));
}

/// The launcher that spans most of the job comes first: mpirun makes Slurm steps only on other nodes than its own, and
/// either may start a torchrun on each node.
std::string launched_run() {
    if (!variable("OMPI_COMM_WORLD_RANK").empty() && !variable("PMIX_NAMESPACE").empty()) {
        // The namespace alone is soon used again.
        return fmt::format("mpirun-{:08x}", digest(fmt::format("{} {}", variable("PMIX_NAMESPACE"),
                                                               variable("OMPI_MCA_orte_precondition_transports"))));
    }
    if (parse_integer<int32_t>(variable("SLURM_STEP_ID")).value_or(-1) >= 0 && variable("SLURM_PTY_PORT").empty()) {
        // That leaves out the shell of salloc or srun --pty, where each command is a run. A requeued job keeps its id.
        const std::string_view restart = variable("SLURM_RESTART_COUNT");
        return fmt::format("slurm-{}.{}{}{}", variable("SLURM_JOB_ID"), variable("SLURM_STEP_ID"),
                           restart.empty() ? "" : "-restart", restart);
    }
    // It is DIRECTORY/attempt_N/RANK/error.json, and DIRECTORY is new for each torchrun, unlike its default id.
    const std::string_view errors = variable("TORCHELASTIC_ERROR_FILE");
    if (const size_t attempt = errors.rfind("/attempt_"); attempt != errors.npos) {
        return fmt::format("torchrun-{:08x}", digest(std::string(errors.substr(0, attempt))));
    }
    return {};
}

void make_directories(const std::string& path) {
    if (mkdir(path.c_str(), 0700) == 0 || errno == EEXIST) return;
    if (errno != ENOENT) fail("make", path);
    const std::string parent(directory_of(path));
    if (parent != path) make_directories(parent);
    if (mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) fail("make", path);
}

/// `text` as part of a file name that needs no quoting.
std::string tame(std::string_view text, size_t longest) {
    std::string name(text.substr(0, longest));
    const auto odd = [](char c) {
        const bool plain = (c >= '0' && c <= '9') || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '.' || c == '-';
        return !plain;
    };
    std::ranges::replace_if(name, odd, '_');
    if (name.empty() || name[0] == '.' || name[0] == '-') name.insert(0, "_");
    return name;
}

bool preloads_cuguard(pid_t pid) {
    const std::string environment = read_file(fmt::format("/proc/{}/environ", pid));
    const auto preloads = [](std::string_view entry) {
        return entry.starts_with("LD_PRELOAD=") && contains(entry, "cuguard");
    };
    return std::ranges::any_of(split(environment, std::string_view("\0", 1)), preloads);
}

/// Whether no other process has joined the run in this second. That picks one of many workers to prune for all. It
/// also makes the run young, so that nobody removes its directory before the trace is in it.
bool is_first_this_second(const std::string& run) {
    struct stat status{};
    if (lstat(run.c_str(), &status) != 0 || status.st_mtime == time(nullptr)) return false;
    utimensat(AT_FDCWD, run.c_str(), nullptr, AT_SYMLINK_NOFOLLOW);
    return true;
}

}  // namespace

std::string output_directory(const Settings& settings) {
    if (!settings.output.empty()) return settings.output;
    const char* temporary = environment_value("TMPDIR");
    return fmt::format("{}/cuguard-{}", temporary != nullptr && temporary[0] == '/' ? temporary : "/tmp", geteuid());
}

bool is_private_directory(const std::string& path) {
    struct stat status{};
    return lstat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
           (status.st_mode & 077) == 0;
}

std::string given_run() {
    const std::string_view named = variable(internal_variable::run);
    const std::string name = named.empty() ? launched_run() : std::string(named);
    return name.empty() ? name : tame(name, 128);
}

std::string run_name() {
    if (std::string given = given_run(); !given.empty()) return given;
    pid_t root = getpid();
    ProcessStatus status = process_status(root).value_or(ProcessStatus{});
    while (status.parent > 0 && preloads_cuguard(status.parent)) {
        root = status.parent;
        status = process_status(root).value_or(ProcessStatus{});
    }
    return fmt::format("run-{}-{}", root, status.start);
}

std::string run_directory(const Settings& settings, const std::string& name) {
    const std::string output = output_directory(settings);
    return output + (output.ends_with('/') ? "" : "/") + name;
}

std::string make_run_directory(const Settings& settings, const std::string& name) {
    const std::string output = output_directory(settings);
    make_directories(output);
    if (settings.output.empty() && !is_private_directory(output)) {
        throw InputError(fmt::format("{} is not a private directory of this user", printable(output)));
    }
    std::string run = run_directory(settings, name);
    const bool made = mkdir(run.c_str(), 0700) == 0;
    if (!made && errno != EEXIST) fail("make", run);
    if (settings.output.empty()) {
        if (made || is_first_this_second(run) || DiskRoom(output).is_tight()) prune_runs(output);
    } else {
        if (made && readable_by_all()) chmod(run.c_str(), 0755);
        if (is_on(pruned_variable) && is_first_this_second(run)) prune_run(run);
    }
    return run;
}

std::string make_trace_file(const std::string& run_directory, std::string_view program) {
    if (!has_room_for_a_trace(std::string(directory_of(run_directory)))) {
        errno = EFBIG;
        throw InputError(
            fmt::format("the traces beside {} have taken their share of its disk", printable(run_directory)));
    }
    const std::string_view part = variable(part_variable);
    std::string path = fmt::format("{}/{}-{}{}{}XXXXXX{}", run_directory, tame(program, 32), getpid(), site(),
                                   part.empty() ? "" : tame(part, 128) + "-", format::extension);
    const Descriptor file(mkostemps(path.data(), format::extension.size(), O_CLOEXEC));
    if (!file) fail("write in", run_directory);
    if (readable_by_all()) fchmod(file.get(), 0644);
    return path;
}

bool is_written_here(std::string_view trace) { return contains(file_name(trace), site()); }

std::vector<std::string> traces_in(const std::string& directory, std::string_view part) {
    const std::string mark = part.empty() ? "" : fmt::format("-{}-", part);
    std::vector<std::string> paths;
    for (const std::string& name : list_directory(directory)) {
        // "._x" is what macOS adds to an archive.
        if (name.ends_with(format::extension) && !name.starts_with("._") && contains(name, mark))
            paths.emplace_back(directory).append("/").append(name);
    }
    return paths;
}

}  // namespace cuguard
