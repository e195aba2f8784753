// Prepares this process's environment so that what it starts runs under the shim.
#pragma once

#include <map>
#include <string>

#include "tracer/base/settings.hpp"

namespace cuguard {

/// The flags that were given, by the name of the variable that each sets.
using SettingFlags = std::map<std::string, std::string>;

/// The installation's lib directory, found from where this program lies.
std::string library_directory();

/// Sets the flags' variables, and returns the settings that result. Throws InputError for a bad value, whether it
/// comes from a flag or was in the environment already.
Settings export_settings(const SettingFlags& flags);

/// Puts libcuguard.so in LD_PRELOAD, keeping what is there. Throws InputError if it cannot be preloaded.
void preload_shim();

/// Names a new run in the environment, and returns the directory that its processes will make for their traces.
std::string begin_run(const Settings& settings);

/// As begin_run, unless the environment gives a run that this is a part of, such as a rank's job.
std::string join_run(const Settings& settings);

/// Selects the simulated card, and says so on stderr.
void use_simulated_card(const std::string& card);

}  // namespace cuguard
