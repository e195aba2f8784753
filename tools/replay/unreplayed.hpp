// The recorded failures that a replay has no say on. Each keeps the exit status at 1.
//
// A replay issues only what was recorded. That is enough to judge a create, or a request that a program makes once. But
// a job that runs out of memory on its way to needing more leaves a trace that stops at the first request too many. A
// slightly larger card grants that request, and would refuse the next, which is in no trace.
#pragma once

#include "tools/replay/conductor.hpp"

namespace cuguard::replaying {

struct Unreplayed {
    size_t process = 0;
    Verdict verdict;
    std::string why;
    bool may_be_cured = false;  ///< more memory might end it, but the trace cannot tell how much
};

/// Those that were inside a pool, that are not about memory, or that `baseline`, which changed nothing, did not bring
/// back.
std::vector<Unreplayed> find_unreplayed(const Recording& recording, const Performance& baseline);

/// The refusals that came back in `baseline` and not in `what_if`, but after which the job had more to ask for.
std::vector<Unreplayed> find_unproven_cures(const Recording& recording, const Performance& baseline,
                                            const Performance& what_if);

}  // namespace cuguard::replaying
