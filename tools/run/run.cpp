#include "tools/run/run.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "tools/run/aftermath.hpp"
#include "tools/run/boundary.hpp"
#include "tools/run/ending.hpp"
#include "tools/run/inheritance.hpp"
#include "tools/run/program.hpp"
#include "tools/run/supervise.hpp"
#include "tracer/base/log.hpp"
#include "tracer/base/system.hpp"
#include "tracer/base/text.hpp"
#include "tracer/host/retention.hpp"
#include "tracer/host/runs.hpp"

namespace cuguard {

[[noreturn]] void execute(const std::vector<std::string>& command) {
    std::vector<char*> arguments(command.size() + 1);
    std::ranges::transform(command, arguments.begin(),
                           [](const std::string& word) { return const_cast<char*>(word.c_str()); });
    execvp(arguments[0], arguments.data());
    const int error = errno;
    std::fprintf(stderr, "cuguard: cannot run %s: %s\n", shell_quoted(command[0]).c_str(), error_text(error).c_str());
    _exit(error == ENOENT ? not_found : cannot_execute);
}

int run(const RunOptions& options) {
    const Settings settings = export_settings(options.settings);
    if (options.card) use_simulated_card(*options.card);
    const Log log(settings, getpid());
    const std::optional<Obstacle> obstacle = obstacle_in(options.command[0]);
    try {
        if (!obstacle || !obstacle->chokes) preload_shim();
    } catch (const InputError& error) {
        std::fprintf(stderr, "cuguard: %s; the command runs without cuguard\n", error.what());
    }
    const auto name_boundary = [&] {
        if (const auto advice = boundary_in(options.command)) log.write(LogLevel::warn, *advice);
    };
    // docker is static and sudo is setuid, but for them there is better to say.
    if (obstacle && !boundary_in(options.command)) log.write(LogLevel::warn, obstacle->explanation);
    const std::string directory = join_run(settings);
    const auto reason = options.exec ? std::nullopt : reason_to_become_command();
    if (reason) log.write(LogLevel::info, fmt::format("run becomes the command, as with --exec, since {}", *reason));
    if (options.exec || reason) {
        if (settings.fix) name_boundary();
        execute(options.command);
    }

    const Outcome outcome = supervise([&] { execute(options.command); }, [&] { record_interrupt(directory); });
    end_like_if_interrupted(outcome.status);
    record_outcome(settings, directory, outcome.status != 0);
    try {
        explain_run(settings, directory, outcome);
        if ((settings.fix || outcome.status != 0) && !left_traces(directory)) name_boundary();
    } catch (const std::exception& error) {
        std::fprintf(stderr, "cuguard: %s\n", error.what());
    }
    return end_like(outcome.status);
}

}  // namespace cuguard
