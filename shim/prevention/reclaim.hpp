// Takes back the memory that this process holds but is not using.
#pragma once

#include "shim/record/invocation.hpp"
#include "tracer/state/ledger.hpp"

namespace cuguard::shim {

/// Trims the stream-ordered pools on the call's GPU and, for a create, has a framework that can do so empty its
/// cache. Returns what was done, or an empty string. No stream may be capturing.
std::string reclaim(Recorder& recorder, const Invocation& invocation, const Ledger& ledger);

/// The status for an allocation that a framework attempts while it is being made to empty its cache. None reaches
/// the card.
int answer_to_reclaiming(Recorder& recorder);

}  // namespace cuguard::shim
