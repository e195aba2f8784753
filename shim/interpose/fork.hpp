// Keeps a fork from copying the loader's or the unwinder's lock while cuguard holds it: the child could never take it.
#pragma once

namespace cuguard::shim {

/// While one lives, a fork on another thread waits, though never for long.
class ForkDelay {
public:
    ForkDelay();
    ForkDelay(const ForkDelay&) = delete;
    ~ForkDelay();
};

/// Registers the handlers. In the child, `abandon` drops all that belongs to the parent.
void watch_forks(void (*abandon)());
/// The child's handler, for a child that was made without running it.
void start_as_child();

}  // namespace cuguard::shim
