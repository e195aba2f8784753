// `cuguard run`: a command under the shim.
#pragma once

#include <optional>
#include <vector>

#include "tools/common/launch.hpp"

namespace cuguard {

/// As with env(1): cuguard itself failed, the command cannot be run, the command was not found.
constexpr int run_failed = 125;
constexpr int cannot_execute = 126;
constexpr int not_found = 127;

struct RunOptions {
    SettingFlags settings;
    bool exec = false;
    std::optional<std::string> card;
    std::vector<std::string> command;
    std::optional<std::string> afterword;  ///< the trace, if this is a helper of another `run`
};

/// Becomes the command, or says why not and exits as env(1) does.
[[noreturn]] void execute(const std::vector<std::string>& command);

/// Returns the command's status, or dies of the command's signal.
int run(const RunOptions& options);

}  // namespace cuguard
