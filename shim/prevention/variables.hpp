// Changes to the environment, which last for this process and its descendants.
#pragma once

#include <string>

namespace cuguard::shim {

void set_variable(const char* name, const std::string& value);

/// Also lists the variable among those that cuguard changed for the job's sake, which the trace tells of.
void change_variable(const std::string& name, const std::string& value);

}  // namespace cuguard::shim
