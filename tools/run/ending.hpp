// How `run` ends: as the job did, so that a shell or a scheduler sees no difference.
#pragma once

namespace cuguard {

/// Lets a blocked signal take its default effect on this process, once.
void deliver_to_self(int number);

/// Dies of the signal in `status`, which is as from waitpid, or returns the status to exit with.
int end_like(int status);

/// From now on, Ctrl-C and other requests to end cut short what this process is doing, and it ends like `status`.
/// Signals must be blocked.
void end_like_if_interrupted(int status);

}  // namespace cuguard
