// The hooks on dup2, dup3 and freopen, which tell a stderr that the program has redirected from a data file that
// happens to have its number.
#pragma once

namespace cuguard::shim {

/// Call at start-up.
void watch_stderr();

}  // namespace cuguard::shim
