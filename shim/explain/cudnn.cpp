#include "shim/explain/cudnn.hpp"

#include "shim/cuda/libraries.hpp"
#include "shim/explain/probes.hpp"
#include "shim/interpose/module.hpp"
#include "shim/record/recording.hpp"
#include "tracer/calls/frameworks.hpp"
#include "tracer/calls/libraries.hpp"

namespace cuguard::shim {
namespace {

/// A handle that lives longer than this has been used. At exit, a framework destroys one that it has not touched since.
constexpr double longest_rejection_ns = 1e9;

/// The handle that the thread's last call made, if that was cudnnCreate.
struct FreshHandle {
    bool exists = false;
    uint64_t handle = 0;
    Ticks made_at = 0;
};
CUGUARD_THREAD_LOCAL FreshHandle fresh;

bool has_dropped_the_gpu(const fact::Device& gpu) {
    const std::string_view cudnn = library_stem(Api::cudnn);
    // Spares current cards the search for cuDNN's version.
    if (floor_above(cudnn, "999", gpu.capability) == nullptr) return false;
    return std::ranges::any_of(loaded_modules(LoaderAccess::avoid).libraries, [&](const fact::Library& library) {
        return !library.version.empty() && floor_above(cudnn, library.version, gpu.capability) != nullptr;
    });
}

void check_support(Recorder& recorder, const Call& create) {
    if (!has_dropped_the_gpu(recorder.device(create.device()))) return;
    fact::Probe probe = probe_of(create);
    probe.unsupported = true;
    probe_suspect(recorder, probe);
}

void check_for_rejection(Recorder& recorder, const void* destroyer) {
    const Framework* framework = nullptr;
    with_modules([&](Modules modules) {
        if (const Module* module = module_at(modules, destroyer)) framework = framework_of(module->name());
    });
    if (framework == nullptr || !framework->rejects_older_cudnn) return;
    fact::Probe probe = probe_of({.id = CallId::cudnnCreate});
    probe.destroyed = framework->name;
    probe_suspect(recorder, probe);
}

}  // namespace

void CudnnWatch::after_record(Recorder& recorder, const Invocation& invocation) {
    const Call& call = invocation.call;
    if (call.depth != 0) return;
    const FreshHandle last = std::exchange(fresh, {});
    if (call.status != 0) return;

    if (call.id == CallId::cudnnCreate) {
        fresh = {true, call[Role::object], call.end};
        if (!support_checked_.exchange(true)) aside([&] { check_support(recorder, call); });
    } else if (call.id == CallId::cudnnDestroy && last.exists && last.handle == call[Role::object]) {
        const double age_ns = static_cast<double>(call.start - last.made_at) * recorder.clock.tick_ns();
        if (age_ns > longest_rejection_ns || recorder.recording.exiting) return;
        aside([&] { check_for_rejection(recorder, invocation.caller); });
    }
}

}  // namespace cuguard::shim
