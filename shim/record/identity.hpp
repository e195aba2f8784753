// What a trace says about its process. Of the command line it keeps only the program's and the script's names.
#pragma once

#include "tracer/base/settings.hpp"
#include "tracer/trace/facts.hpp"

namespace cuguard::shim {

struct Session;

std::string_view program_name();

/// `parent` is the session that the process was forked from, or null.
fact::Process describe_process(const Settings& settings, const Session* parent);

}  // namespace cuguard::shim
