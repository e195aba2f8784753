// Which traces stay: the default directory is pruned, and a failed job's traces are saved from Slurm's clean-up.
#pragma once

#include "tracer/base/settings.hpp"

namespace cuguard {

class Log;

/// Deletes old runs from the default directory once it holds more than 1 GiB or 500 runs: healthy ones first, the
/// oldest first, and none that may still be written. Processes may do this at the same time.
void prune_runs(const std::string& output);

/// Under Slurm, copies the traces of `part` of a run from the default directory to where the job was submitted.
/// Returns the directory in which the user will find them.
std::string keep_traces(const Settings& settings, const Log& log, const std::string& directory, std::string_view part);

}  // namespace cuguard
