// A process's `pools` in --json output.
#pragma once

#include "tools/common/json.hpp"

namespace cuguard {

Json pools_json(const Trace& trace, const FrameNamer& namer);

}  // namespace cuguard
