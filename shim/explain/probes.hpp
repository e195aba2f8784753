// Gathers the evidence behind a failure into the trace. A probe makes no context, disturbs no capture, reads no
// library's error state, and asks nothing of a library that would abort.
#pragma once

#include "tracer/trace/facts.hpp"

namespace cuguard::shim {

struct Recorder;

/// Names a failed call, or a create whose handle is suspect.
fact::Probe probe_of(const Call& call);

/// All the evidence for a call. `probe` comes from probe_of.
void probe_call(Recorder& recorder, const Call& call, fact::Probe probe);

/// The evidence for a library that did not load.
void probe_load(Recorder& recorder, std::string_view library);

/// Only who holds the card, for a failure that had no probe of its own.
void probe_holders(Recorder& recorder, const Call& call);

struct LoadedModules {
    std::vector<fact::Library> libraries;
    std::vector<fact::Framework> frameworks;
};

/// The GPU libraries and the frameworks that are loaded.
LoadedModules loaded_modules();

}  // namespace cuguard::shim
