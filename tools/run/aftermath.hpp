// What `run` knows that the job's processes cannot: that they were asked to end, and that they were killed.
#pragma once

#include "tools/run/supervise.hpp"
#include "tracer/base/settings.hpp"

namespace cuguard {

/// Whether any process that the command started has called CUDA under the library.
bool left_traces(const std::string& directory);

/// Tells the run's processes, through their traces, to stop waiting for memory. Python acts on Ctrl-C only in its
/// main thread, which may be waiting for the very thread that waits.
void record_interrupt(const std::string& directory);

/// Records how the command ended and, if badly, tells what its processes did not get to tell.
void explain_run(const Settings& settings, const std::string& directory, const Outcome& outcome);

}  // namespace cuguard
