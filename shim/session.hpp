// Wires the shim's parts together for one process: a recording, the policies that the settings ask for, and what
// happens at a fork and at the end. No other file knows of them all.
#pragma once

namespace cuguard::shim {

/// Registers what must be done when a thread ends and when the process forks. It is called once.
void watch_threads_and_forks();

}  // namespace cuguard::shim
