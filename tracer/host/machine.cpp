#include "tracer/host/machine.hpp"

#include <fmt/format.h>
#include <glob.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <ranges>
#include <set>

#include "tracer/base/system.hpp"
#include "tracer/base/text.hpp"
#include "tracer/base/units.hpp"
#include "tracer/calls/frameworks.hpp"
#include "tracer/calls/libraries.hpp"

namespace cuguard {
namespace {

constexpr std::string_view recorded_variables =
    "CUDA_VISIBLE_DEVICES CUDA_DEVICE_ORDER CUDA_MODULE_LOADING CUDA_LAUNCH_BLOCKING CUDA_CACHE_PATH "
    "CUDA_CACHE_DISABLE NVIDIA_VISIBLE_DEVICES LD_LIBRARY_PATH TF_GPU_ALLOCATOR TF_DEVICE_MIN_SYS_MEMORY_IN_MB "
    "XLA_PYTHON_CLIENT_MEM_FRACTION XLA_CLIENT_MEM_FRACTION XLA_PYTHON_CLIENT_ALLOCATOR PYTORCH_CUDA_ALLOC_CONF "
    "PYTORCH_ALLOC_CONF PYTORCH_NO_CUDA_MEMORY_CACHING";

std::string variable(std::string_view name) {
    const char* value = environment_value(name);
    return value != nullptr ? value : "";
}

std::vector<std::string> matching(const std::string& pattern) {
    glob_t found{};
    glob(pattern.c_str(), GLOB_BRACE, nullptr, &found);
    std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
    globfree(&found);
    return paths;
}

/// `path` as a pattern that matches only itself.
std::string literally(std::string_view path) {
    std::string pattern;
    for (const char c : path) pattern.append(contains("*?[]{}\\,", {&c, 1}) ? "\\" : "").push_back(c);
    return pattern;
}

/// The number after `label` in a file such as /proc/meminfo.
uint64_t labelled_number(const std::string& path, std::string_view label) {
    const std::string text = read_file(path);
    const auto words = split(text, " \t\n");
    const auto found = std::ranges::find(words, label);
    return words.end() - found > 1 ? parse_integer<uint64_t>(found[1]).value_or(0) : 0;
}

std::optional<uint64_t> limit_on(decltype(RLIMIT_AS) resource) {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return std::nullopt;
    return limit.rlim_cur;
}

void add_cgroup_limit(fact::Host& host) {
    const std::string groups = read_file("/proc/self/cgroup");
    for (const std::string_view line : split(groups, "\n")) {
        const bool unified = line.starts_with("0::");
        if (!unified && !contains(line, ":memory:")) continue;
        const std::string root = unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory";
        // A job's limit is often set on a group above its own.
        for (std::string_view group = line.substr(line.rfind(':') + 1);; group = directory_of(group)) {
            const std::string stem = root + std::string(group) + "/memory.";
            const auto number = [&](const char* file) { return parse_integer<uint64_t>(trim(read_file(stem + file))); };
            const auto limit = number(unified ? "max" : "limit_in_bytes");
            if (limit && *limit < (uint64_t{1} << 60)) {
                // The page cache gives way, so it does not count.
                const uint64_t cached = labelled_number(stem + "stat", unified ? "file" : "total_cache");
                const uint64_t used = number(unified ? "current" : "usage_in_bytes").value_or(0);
                host.cgroup_limit = limit;
                host.cgroup_use = used - std::min(used, cached);
                return;
            }
            if (group.size() <= 1) break;
        }
    }
}

/// Why the cache cannot keep its files at `path`, or an empty string.
std::string cache_problem(const std::string& path, const struct stat& status, bool is_directory) {
    if (is_directory && !S_ISDIR(status.st_mode)) return "is not a directory";
    const bool shared = (status.st_mode & 002) != 0;
    if (status.st_uid != geteuid() && !shared && (geteuid() == 0 || eaccess(path.c_str(), W_OK) != 0)) {
        return fmt::format("belongs to user {}", status.st_uid);
    }
    return eaccess(path.c_str(), is_directory ? R_OK | W_OK | X_OK : R_OK | W_OK) == 0 ? "" : "cannot be written";
}

}  // namespace

fact::Environment probe_environment() {
    auto names = split(recorded_variables, " ");
    for (const Framework& framework : frameworks()) {
        if (framework.preallocates()) names.push_back(framework.variable);
    }
    fact::Environment environment;
    for (const std::string_view name : names) {
        const char* value = environment_value(name);
        if (value != nullptr) environment.variables.emplace_back(name, std::string_view(value).substr(0, 4 * KiB));
    }
    return environment;
}

fact::Machine probe_machine() {
    fact::Machine machine;
    machine.kernel_module = trim(read_file("/sys/module/nvidia/version"));
    // Under WSL 2 the GPU is /dev/dxg.
    machine.gpu_nodes = static_cast<uint32_t>(matching("/dev/{nvidia[0-9]*,dxg}").size());
    for (const std::string& node : matching("/dev/nvidia{ctl,-uvm,[0-9]*}")) {
        if (machine.denied.empty() && eaccess(node.c_str(), R_OK | W_OK) != 0) machine.denied = node;
    }
    machine.container = !matching("/{.dockerenv,run/.containerenv,.singularity.d}").empty() ||
                        !variable("KUBERNETES_SERVICE_HOST").empty();
    return machine;
}

fact::Host probe_host() {
    fact::Host host{
        .address_limit = limit_on(RLIMIT_AS),
        .lock_limit = limit_on(RLIMIT_MEMLOCK),
        .address_use = labelled_number("/proc/self/status", "VmSize:") * KiB,
        .available = labelled_number("/proc/meminfo", "MemAvailable:") * KiB,
    };
    add_cgroup_limit(host);
    return host;
}

fact::Cache probe_cache() {
    std::vector<std::string> steps{variable("CUDA_CACHE_PATH")};
    if (variable("CUDA_CACHE_DISABLE") == "1" || (steps[0].empty() && variable("HOME").empty())) return {};
    if (steps[0].empty()) steps = {variable("HOME") + "/.nv", variable("HOME") + "/.nv/ComputeCache"};
    const std::string cache = steps.back();
    steps.push_back(cache + "/index");
    for (const std::string& step : steps) {
        struct stat status{};
        const bool exists = stat(step.c_str(), &status) == 0;
        if (!exists && errno == ENOENT) break;
        const std::string problem = exists ? cache_problem(step, status, &step != &steps.back()) : "cannot be reached";
        if (!problem.empty()) return {.path = step, .problem = problem};
    }
    return {.path = cache};
}

std::vector<fact::Copy> probe_copies(const std::vector<std::string>& more_directories) {
    std::vector<std::string> directories;
    const auto add = [&](const std::vector<std::string>& paths) {
        directories.insert(directories.end(), paths.begin(), paths.end());
    };
    const std::string search_path = variable("LD_LIBRARY_PATH");
    for (const std::string_view directory : split(search_path, ":;")) directories.emplace_back(directory);
    add(more_directories);

    const std::string program = read_link("/proc/self/exe");
    for (const std::string& prefix : {variable("VIRTUAL_ENV"), variable("CONDA_PREFIX"), variable("CUDA_HOME"),
                                      std::string(directory_of(directory_of(program))), variable("HOME") + "/.local"}) {
        if (prefix.size() > 1)
            add(matching(literally(prefix) + "/{lib,lib64,lib/python3*/*-packages/{nvidia/*,torch}/lib}"));
    }
    for (const std::string& file : matching("/etc/ld.so.conf.d/*.conf")) {
        const std::string text = read_file(file);
        for (const std::string_view line : split(text, "\n")) {
            if (line.starts_with('/')) directories.emplace_back(trim(line));
        }
    }
    add(matching("/{usr/lib,usr/lib64,usr/lib/wsl/lib,{usr/local,opt}/cuda*/{lib64,compat}}"));

    std::vector<fact::Copy> copies;
    std::set<std::string> seen;
    for (const std::string& directory : directories) {
        if (!seen.insert(real_path(directory)).second) continue;
        // The longest name of a file tells most about its version.
        for (const std::string& name : list_directory(directory) | std::views::reverse) {
            const std::string path = fmt::format("{}/{}", directory, name);
            if (gpu_library(name) && seen.insert(real_path(path)).second && access(path.c_str(), F_OK) == 0) {
                copies.push_back({path});
            }
        }
    }
    return copies;
}

}  // namespace cuguard
