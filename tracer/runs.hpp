// Where traces live: a directory for each run, with a file for each process.
#pragma once

#include "tracer/settings.hpp"

namespace cuguard {

/// The settings' output directory or, by default, the user's own under the temporary one.
std::string output_directory(const Settings& settings);

/// Whether `path` is a real directory that only this user can enter, as the default one must be.
bool is_private_directory(const std::string& path);

/// The run that this process belongs to. `cuguard run` names it. Otherwise it is named after the furthest ancestor
/// that has the library preloaded, which all its processes can work out with no change to their environment.
std::string run_name();

std::string run_directory(const Settings& settings, const std::string& name);

/// Makes a run's directory if it is not there yet, and returns it. Throws InputError.
std::string make_run_directory(const Settings& settings, const std::string& name);

/// Makes an empty trace file under a name that no other process can have, and returns it. Throws InputError.
std::string make_trace_file(const std::string& run_directory, std::string_view program);

/// The paths of the traces in a directory.
std::vector<std::string> traces_in(const std::string& directory);

}  // namespace cuguard
