// Who holds the card, for a process that died before it could ask.
//
// A refused allocation is routine, so the process asks NVML about it only on its way out. One that aborts or is killed
// never gets that far. `run` then asks in its place, and adds the answer to the trace, so that `report` agrees with it.
#pragma once

#include <string>
#include <vector>

#include "tools/common/traces.hpp"

namespace cuguard {

/// The hidden option of `run` that calls write_afterword().
constexpr const char* afterword_option = "--afterword";

/// Has a helper add to the traces that want it, and returns whether there were any. The helper is a new process, so
/// that it finds NVML through the job's environment.
bool add_afterwords(const std::vector<Trace>& traces);

void write_afterword(const std::string& path);

}  // namespace cuguard
