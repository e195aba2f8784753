#include "shim/explain/probes.hpp"

#include "shim/cuda/libraries.hpp"
#include "shim/record/recording.hpp"
#include "tracer/calls/libraries.hpp"
#include "tracer/host/machine.hpp"

namespace cuguard::shim {
namespace {

constexpr size_t most_copies = 32;

void begin_probe(Recorder& recorder, fact::Probe probe) {
    probe.exiting = recorder.recording.exiting && !probe.late;
    recorder.note(probe);
}

void record_installation(Recorder& recorder, LoaderAccess access) {
    const LoadedModules loaded = loaded_modules(access);
    for (const fact::Framework& framework : loaded.frameworks) recorder.note(framework);
    for (const fact::Library& library : loaded.libraries) recorder.note(library);
    recorder.note(probe_machine());
}

void record_copies(Recorder& recorder, std::string_view stem) {
    size_t count = 0;
    for (const fact::Copy& copy : probe_copies(library_directories())) {
        const bool is_same_library = library_name(copy.path).stem == stem;
        if (is_same_library && count++ < most_copies) recorder.note(copy);
    }
}

void record_holders(Recorder& recorder, const Call& call) {
    if (call.device() == no_device) return;
    const bool have_context = call.place.context != 0 && call.place.device == call.device();
    const Occupancy occupancy = probe_nvml(recorder.device(call.device()).uuid, have_context);
    recorder.note(occupancy.card);
    for (const fact::Holder& holder : occupancy.holders) recorder.note(holder);
}

}  // namespace

fact::Probe probe_of(const Call& call) {
    return {.call = call.info().name, .status = call.status, .in_pool = call.is(Call::in_pool)};
}

void probe_refusal(Recorder& recorder, const Call& call) {
    begin_probe(recorder, probe_of(call));
    recorder.note(probe_environment());
    recorder.note(probe_host());
}

void probe_start(Recorder& recorder, const Call& call) {
    probe_refusal(recorder, call);
    record_installation(recorder, LoaderAccess::avoid);
    recorder.note(probe_driver());
    recorder.note(probe_cache());
}

void probe_fully(Recorder& recorder, const Call& call) {
    probe_start(recorder, call);
    record_holders(recorder, call);
}

void probe_late(Recorder& recorder, const Call& call) {
    fact::Probe probe = probe_of(call);
    probe.late = true;
    begin_probe(recorder, probe);
    record_installation(recorder, LoaderAccess::avoid);
    record_holders(recorder, call);
    // The driver may have begun to shut down, so how the context answers now says nothing of the failure.
    if (driver() == nullptr) return;
    fact::Driver answers = probe_driver();
    answers.context_status.reset();
    recorder.note(answers);
}

void probe_suspect(Recorder& recorder, const fact::Probe& probe) {
    recorder.expect_verdict();
    begin_probe(recorder, probe);
    recorder.note(probe_environment());
    record_installation(recorder, LoaderAccess::avoid);
    record_copies(recorder, library_stem(Api::cudnn));
}

void probe_load(Recorder& recorder, std::string_view library) {
    recorder.note(fact::Probe{.library = std::string(library)});
    recorder.note(probe_environment());
    record_installation(recorder, LoaderAccess::allowed);
    record_copies(recorder, library_name(library).stem);
    // The host may be about to try the driver under its right name, and must be the first to load it.
    if (file_name(library) == driver_soname) recorder.note(probe_driver());
}

}  // namespace cuguard::shim
