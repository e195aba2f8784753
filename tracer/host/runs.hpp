// Where traces live: a directory for each run, with a file for each process.
#pragma once

#include "tracer/base/settings.hpp"

namespace cuguard {

/// Set by a `cuguard run` that shares its run with others. It is part of the names of its own processes' traces.
constexpr const char* part_variable = "CUGUARD_RUN_PART";
/// Set where traces are written as one user and read as another, as from a container. It makes them readable by all.
constexpr const char* readable_variable = "CUGUARD_RUN_READABLE";
/// Has a run in a chosen directory keep itself within the default directory's limits.
constexpr const char* pruned_variable = "CUGUARD_RUN_PRUNED";

/// The settings' output directory or, by default, the user's own under the temporary one.
std::string output_directory(const Settings& settings);

/// Whether `path` is a real directory that only this user can enter, as the default one must be.
bool is_private_directory(const std::string& path);

/// The run that the environment puts this process in: by name, or as a rank of an mpirun, a Slurm step or a torchrun.
/// Empty if there is none.
std::string given_run();

/// The run that this process belongs to. If none is given, it is named after the furthest ancestor that has the library
/// preloaded, which all its processes can work out with no change to their environment.
std::string run_name();

std::string run_directory(const Settings& settings, const std::string& name);

/// Makes a run's directory if it is not there yet, and returns it. In the default directory this also prunes, when the
/// run is new and otherwise at most once a second. Throws InputError.
std::string make_run_directory(const Settings& settings, const std::string& name);

/// Makes an empty trace file under a name that no other process can have, and returns it. Throws InputError.
std::string make_trace_file(const std::string& run_directory, std::string_view program);

/// Whether a trace's pid means a process that this one can see: on the same host, and in the same pid namespace.
bool is_written_here(std::string_view trace);

/// The paths of the traces in a directory. With `part`, a pid or the value of part_variable, only those that bear it.
std::vector<std::string> traces_in(const std::string& directory, std::string_view part = {});

}  // namespace cuguard
