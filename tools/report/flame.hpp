// A breakdown as a tree: the parts, and under each the stacks that hold it.
#pragma once

#include "tools/common/breakdown.hpp"

namespace cuguard {

struct FlameNode {
    size_t parent = 0;  ///< an earlier node; the first is the root
    std::string label;  ///< printable
    uint64_t bytes = 0;
    bool own = false;  ///< in the user's own code
};

/// The `most` heaviest nodes. Each still counts the bytes of those that were left out above it.
std::vector<FlameNode> flame_graph(const State& state, const Breakdown& breakdown, size_t most,
                                   const FrameNamer& namer);

}  // namespace cuguard
