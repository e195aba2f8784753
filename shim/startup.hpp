// What happens in every process, before main: reading the settings and setting the frameworks' switches.
#pragma once

#include "tracer/base/settings.hpp"

namespace cuguard::shim {

/// Read at the first need, which may come before our constructor has run.
const Settings& settings() noexcept;

/// Sets a variable for this process and its descendants, and lists it among those that cuguard changed.
void change_variable(const std::string& name, const std::string& value);

}  // namespace cuguard::shim
