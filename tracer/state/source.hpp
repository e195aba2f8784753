// The text of a user's line. A trace never holds it, so it is read from the file each time that it is shown.
#pragma once

#include "tracer/state/state.hpp"

namespace cuguard {

/// The line that origin_of() names, trimmed and cut to a terminal's width. Empty if it is not Python, or if the file is
/// not at hand or has changed since the process began.
std::string source_text(const State& state, const Stack& stack);

}  // namespace cuguard
