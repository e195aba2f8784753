// A player's trace, read as if the recorded program had left it.
#pragma once

#include "tools/common/traces.hpp"

namespace cuguard::replaying {

/// The calls, figures and probes are the replay's. The pid, the environment and the stacks, which `stack_log` assigns
/// to calls, are the recording's, so that a verdict names the user's framework and line. Throws InputError.
Trace graft(const std::string& path, const std::string& stack_log, const Trace& recorded, bool stopped);

}  // namespace cuguard::replaying
