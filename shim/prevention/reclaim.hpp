// Takes back the memory that this process holds but is not using.
#pragma once

#include "shim/record/invocation.hpp"

namespace cuguard::shim {

/// Trims the stream-ordered pools on the call's GPU and, for a create, has a framework that can do so empty its
/// cache. Returns what was done, a phrase each. No stream may be capturing.
std::vector<std::string> reclaim(Recorder& recorder, const Invocation& invocation);

}  // namespace cuguard::shim
