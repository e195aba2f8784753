// What the GPU libraries that are loaded say of themselves. Nothing here makes a context, disturbs a capture, reads a
// library's error state, or asks anything of a library that would abort.
#pragma once

#include "tracer/trace/facts.hpp"

namespace cuguard::shim {

/// Whether the thread may wait for the loader. If not, a library that the host has yet to use is not asked.
enum class LoaderAccess : uint8_t { avoid, allowed };

struct LoadedModules {
    std::vector<fact::Library> libraries;
    std::vector<fact::Framework> frameworks;
};

/// The GPU libraries and the frameworks that are loaded.
LoadedModules loaded_modules(LoaderAccess access);

/// If the host is using no driver, one is opened to see why. That does not initialise it.
fact::Driver probe_driver();

/// Where the loaded modules suggest that more GPU libraries may lie.
std::vector<std::string> library_directories();

}  // namespace cuguard::shim
