// Which traces stay: the default directory is pruned, and a failed job's traces are saved from Slurm's clean-up.
#pragma once

#include <string>
#include <string_view>

#include "tracer/base/settings.hpp"

namespace cuguard {

class Log;

/// Deletes finished traces from the default directory until it holds at most 1 GiB, 2,000 traces and 500 runs. What is
/// least likely to be asked about goes first. Processes may do this at the same time.
void prune_runs(const std::string& output);

/// The same within one run, and without touching its neighbours.
void prune_run(const std::string& directory);

/// Leaves word for pruning of how a run's command ended, which its traces may not show: a script can fail after its
/// last GPU process has succeeded, and a job that succeeds can kill its workers.
void record_outcome(const Settings& settings, const std::string& directory, bool failed);

/// Under Slurm, copies the traces of `part` of a run from the default directory to where the job was submitted.
/// Returns the directory in which the user will find them.
std::string keep_traces(const Settings& settings, const Log& log, const std::string& directory, std::string_view part);

/// False once the traces in the directory of runs have a third of what would be free without them, on a tight disk.
bool has_room_for_a_trace(const std::string& output);

}  // namespace cuguard
