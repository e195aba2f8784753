// A process's `pools` in --json output.
#pragma once

#include "tools/common/json.hpp"

namespace cuguard {

Json pools_json(const Trace& trace, Places& places, const FrameNamer& namer);

}  // namespace cuguard
