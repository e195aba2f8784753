// What happens in every process, before main: reading the settings and setting the frameworks' switches.
#pragma once

#include "tracer/base/settings.hpp"

namespace cuguard::shim {

/// Read at the first need, which may come before our constructor has run.
const Settings& settings() noexcept;

}  // namespace cuguard::shim
