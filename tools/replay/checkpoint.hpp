// The start of a trace that --max-trace has cut.
#pragma once

#include <functional>

#include "tracer/state/ledger.hpp"

namespace cuguard::replaying {

/// Makes up calls that leave a process holding what `ledger` lists, and passes them to `play` in order.
void calls_to_restore(const Ledger& ledger, const std::function<void(const Call&)>& play);

}  // namespace cuguard::replaying
