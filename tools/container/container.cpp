#include "tools/container/container.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include "tools/container/engine.hpp"
#include "tracer/base/system.hpp"
#include "tracer/base/text.hpp"
#include "tracer/host/runs.hpp"

namespace cuguard {
namespace {

/// Only cuguard's own files are mounted, since its prefix may be all of /usr/local or of a virtual environment.
constexpr std::string_view mount_point = "/.cuguard";
constexpr std::string_view mounted = "bin/cuguard lib/libcuguard.so lib/cuguard";

void mount(Words& command, const std::string& source, const std::string& target, std::string_view mode) {
    if (contains(source, ":")) {
        throw InputError(fmt::format("a path with a colon cannot be mounted: {}", printable(source)));
    }
    command.insert(command.end(), {"--volume", fmt::format("{}:{}:{}", source, target, mode)});
}

void set(Words& command, std::string_view variable, std::string_view value) {
    command.insert(command.end(), {"--env", fmt::format("{}={}", variable, value)});
}

/// The run has the same path inside as outside, so that the commands that cuguard prints work on the host.
void share_run(Words& command, const Settings& settings) {
    begin_run(settings);
    const std::string directory = make_run_directory(settings, run_name());
    // The container's user may be anyone.
    if (settings.output.empty()) {
        // Only the run is mounted, so it must prune itself, which takes listing it. The directory above is private.
        chmod(directory.c_str(), S_ISVTX | 0777);
        set(command, pruned_variable, "1");
    } else {
        // Others cannot list the directory, and so cannot find the random names in it.
        chmod(directory.c_str(), S_ISVTX | 0733);
    }
    mount(command, directory, directory, "rw,z");
    set(command, "CUGUARD_OUTPUT", directory_of(directory));
    set(command, internal_variable::run, file_name(directory));
    set(command, readable_variable, "1");
}

}  // namespace

void run_container(const RunOptions& options) {
    const Settings settings = export_settings(options.settings);
    const EngineCommand given = parse_engine_command(options.command);
    const Words inner = container_command(given);

    Words command = given.engine;
    command.emplace_back("run");
    const std::string prefix(directory_of(library_directory()));
    for (const std::string_view part : split(mounted, " ")) {
        mount(command, fmt::format("{}/{}", prefix, part), fmt::format("{}/{}", mount_point, part), "ro");
    }
    for (const Setting& setting : setting_table()) {
        const char* value = environment_value(setting.variable);
        if (value == nullptr || (setting.variable == "CUGUARD_OUTPUT" && settings.write_trace)) continue;
        set(command, setting.variable, value);
    }
    if (settings.write_trace) share_run(command, settings);
    command.insert(command.end(), given.options.begin(), given.options.end());
    command.insert(command.end(), {"--entrypoint", fmt::format("{}/lib/cuguard/entrypoint", mount_point), given.image});
    if (options.card) command.insert(command.end(), {"--sim", *options.card});
    command.emplace_back("--");
    command.insert(command.end(), inner.begin(), inner.end());
    execute(command);
}

}  // namespace cuguard
