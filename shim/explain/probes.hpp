// Gathers the evidence behind a failure into the trace. All of these need to be done aside().
//
// How much is gathered at once depends on whether the program is likely to live on. A thread whose allocation was
// refused may hold its allocator's lock, and must be on its way: it waits neither for NVML nor for the loader. What it
// leaves out is asked for later, if the job ends badly.
#pragma once

#include "tracer/trace/facts.hpp"

namespace cuguard::shim {

class Recorder;

/// Names a failed call, or a create whose handle is suspect.
fact::Probe probe_of(const Call& call);

/// For an allocation: only what will have changed by the end, and takes microseconds.
void probe_refusal(Recorder& recorder, const Call& call);
/// For a call that starts CUDA or makes a context: everything but NVML's answer.
void probe_start(Recorder& recorder, const Call& call);
/// For a create, or a call that cuguard is about to rescue.
void probe_fully(Recorder& recorder, const Call& call);
/// At exit, what the first two left out.
void probe_late(Recorder& recorder, const Call& call);

/// For a cuDNN handle that was made, but is of no use.
void probe_suspect(Recorder& recorder, const fact::Probe& probe);
/// For a library that did not load.
void probe_load(Recorder& recorder, std::string_view library);

}  // namespace cuguard::shim
