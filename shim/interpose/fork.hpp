// What happens around a fork.
#pragma once

namespace cuguard::shim {

/// Registers the handlers. In the child, `abandon` drops all that belongs to the parent.
void watch_forks(void (*abandon)());
/// The child's handler, for a child that was made without running it.
void start_as_child();

}  // namespace cuguard::shim
