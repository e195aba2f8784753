// `report --html`: one file that needs no network.
#pragma once

#include "tools/report/overview.hpp"

namespace cuguard {

/// Throws InputError if `path` cannot be written, or is a trace.
void write_page(const Overview& overview, const std::string& path, const FrameNamer& namer);

}  // namespace cuguard
