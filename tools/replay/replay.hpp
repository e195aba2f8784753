// `cuguard replay`: a trace's calls, issued again through the shim. docs/replay.md describes the model.
#pragma once

#include <optional>

#include "tools/common/launch.hpp"

namespace cuguard {

struct ReplayOptions {
    std::string path;
    SettingFlags settings;
    std::optional<std::string> card;
    bool gpu = false;
    bool find_reserve = false;
    bool example = false;
    bool json = false;
    std::optional<int> player;  ///< set in the processes that a replay starts: the socket to their conductor
};

/// 0 if no failure is left, 1 if one is.
int replay(const ReplayOptions& options);

}  // namespace cuguard
