// What a trace says about its process. Of the command line it keeps only the program's and the script's names.
#pragma once

#include "tracer/base/settings.hpp"
#include "tracer/trace/facts.hpp"

namespace cuguard::shim {

std::string_view program_name();

fact::Process describe_process(const Settings& settings);

}  // namespace cuguard::shim
