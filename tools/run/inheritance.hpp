// What survives an exec but not a fork.
//
// A wrapper may set something up and then exec the command: a lock, an alarm, a variable that names its pid. A child of
// ours would not get it, and most of it cannot be handed on. Then `run` becomes the command, as with --exec.
#pragma once

#include <optional>
#include <string_view>

namespace cuguard {

/// Why the command must have this very process, if it must.
std::optional<std::string_view> reason_to_become_command();

}  // namespace cuguard
