// Gathers the evidence behind a failure into the trace. A probe makes no context, disturbs no capture, reads no
// library's error state, and asks nothing of a library that would abort.
#pragma once

#include "tracer/trace/events.hpp"

namespace cuguard::shim {

struct Recorder;

/// The `probe` note that names a failed call, or a create whose handle is suspect.
Note probe_of(const Call& call);

/// All the evidence for a call. `probe` comes from probe_of.
void probe_call(Recorder& recorder, const Call& call, Note probe);

/// The evidence for a library that did not load.
void probe_load(Recorder& recorder, std::string_view library);

/// Only who holds the card, for a failure that had no probe of its own.
void probe_holders(Recorder& recorder, const Call& call);

/// A `probe.library` note for each GPU library that is loaded, and a `probe.framework` note for each framework.
std::vector<Note> loaded_libraries();

}  // namespace cuguard::shim
