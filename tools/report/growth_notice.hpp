// Says that some lines keep more at each step. That is no verdict: the job may mean to, and have room for it.
#pragma once

#include "tools/common/growing.hpp"

namespace cuguard {

/// All text is printable.
struct GrowthNotice {
    std::string text;
    std::vector<std::string> sources;  ///< of the lines that it names, where they are at hand
};

GrowthNotice growth_notice(const State& state, const Growing& growing);

}  // namespace cuguard
