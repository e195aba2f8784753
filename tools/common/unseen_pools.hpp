// Finds the frameworks whose tensors a trace could have shown, but does not.
#pragma once

#include "tracer/state/state.hpp"

namespace cuguard {

/// A sentence for each that had memory on a GPU: that its pool was not seen, and why if that is known.
std::vector<std::string> unseen_pools(const State& state, bool is_whole_trace);

}  // namespace cuguard
