// Stays as a command's parent without being felt: each signal reaches the command exactly once, and job control works.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>

namespace cuguard {

struct Outcome {
    pid_t pid = 0;
    uint64_t process_start = 0;
    int status = 0;            ///< as from waitpid
    bool interrupted = false;  ///< whether SIGINT or SIGTERM came
};

/// Runs `execute`, which must not return, in a child, and waits for that to end. `on_interrupt` is called once
/// SIGINT or SIGTERM has reached it. All signals are left blocked. If no child can be made, `execute` runs in this
/// process.
Outcome supervise(const std::function<void()>& execute, const std::function<void()>& on_interrupt);

}  // namespace cuguard
