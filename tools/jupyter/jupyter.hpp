// `cuguard jupyter`: adds a Jupyter kernel that runs under cuguard.
#pragma once

#include "tools/common/launch.hpp"

namespace cuguard {

struct JupyterOptions {
    SettingFlags settings;
    std::optional<std::string> card;
    std::string python = "python3";
    std::string name = "cuguard";
};

/// Throws InputError.
int add_kernel(const JupyterOptions& options);

}  // namespace cuguard
