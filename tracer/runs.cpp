#include "tracer/runs.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "tracer/system.hpp"
#include "tracer/text.hpp"
#include "tracer/trace/format.hpp"

namespace cuguard {
namespace {

[[noreturn]] void fail(std::string_view what, std::string_view path) {
    throw InputError(fmt::format("cannot {} {}: {}", what, printable(path), error_text(errno)));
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
        return !((c >= '0' && c <= '9') || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '.' || c == '-');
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

std::string run_name() {
    const char* given = environment_value(internal_variable::run);
    if (given != nullptr && *given != '\0') return tame(given, 128);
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
    if (mkdir(run.c_str(), 0700) != 0 && errno != EEXIST) fail("make", run);
    return run;
}

std::string make_trace_file(const std::string& run_directory, std::string_view program) {
    std::string path = fmt::format("{}/{}-{}-XXXXXX{}", run_directory, tame(program, 32), getpid(), format::extension);
    const Descriptor file(mkostemps(path.data(), format::extension.size(), O_CLOEXEC));
    if (!file) fail("write in", run_directory);
    return path;
}

std::vector<std::string> traces_in(const std::string& directory) {
    std::vector<std::string> paths;
    for (const std::string& name : list_directory(directory)) {
        // "._x" is what macOS adds to an archive.
        if (name.ends_with(format::extension) && !name.starts_with("._"))
            paths.emplace_back(directory).append("/").append(name);
    }
    return paths;
}

}  // namespace cuguard
