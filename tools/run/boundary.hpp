// Commands such as `docker run` and `sudo`, whose programs start without our environment and so without the library.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace cuguard {

/// If the command, or the shell script that it is, goes through one: a line that names it and the way that works.
std::optional<std::string> boundary_in(const std::vector<std::string>& command);

}  // namespace cuguard
