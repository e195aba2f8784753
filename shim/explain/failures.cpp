#include "shim/explain/failures.hpp"

#include "shim/explain/probes.hpp"
#include "shim/explain/telling.hpp"
#include "shim/record/recording.hpp"
#include "tracer/calls/libraries.hpp"
#include "tracer/calls/status.hpp"

namespace cuguard::shim {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

/// A failure after this long is a new attempt, such as a notebook's cell run again, and not part of a cascade.
constexpr auto quiet_spell = 3s;
/// Frameworks recover from failed allocations all day, so their probes grow this far apart.
constexpr auto longest_probe_gap = 600s;
/// Each of these asks NVML, and a failed job should not be slow to end.
constexpr size_t most_late_probes = 4;

/// Any call into the runtime may be the one that starts CUDA, so an allocation can fail for that too.
bool is_refusal(const Call& call) { return call.info().effect == Effect::allocate && call.place.context != 0; }

std::vector<Call> failures_to_probe_late(const State& state) {
    std::vector<Call> calls;
    for (const Failure& failure : state.failures.list) {
        const bool is_survivable = failure.returned_error() && !failure.is_create() && !failure.absorbed;
        if (is_survivable && !failure.recovered && calls.size() < most_late_probes) calls.push_back(failure.call);
    }
    return calls;
}

}  // namespace

void FailureWatch::after_record(Recorder& recorder, const Invocation& invocation) {
    const Call& call = invocation.call;
    if (call.depth != 0 || !is_failure(call)) return;
    if (call.info().effect == Effect::create) {
        on_failed_create(recorder, call);
    } else {
        on_survivable_failure(recorder, call);
    }
}

/// Returns whether the last one had run its course.
bool FailureWatch::begin_quiet_spell(const Call& create) {
    const auto now = steady_clock::now();
    const std::lock_guard lock(mutex_);
    return now >= std::exchange(paces_[{create.id, create.status}].next, now + quiet_spell);
}

void FailureWatch::on_failed_create(Recorder& recorder, const Call& call) {
    if (!begin_quiet_spell(call)) return;
    aside([&] { probe_fully(recorder, call); });
    tell_of_create(recorder, call);
    has_told_ = true;
    // The time that all this took was no quiet spell.
    begin_quiet_spell(call);
    recorder.recording.store.secure(false);
}

void FailureWatch::on_survivable_failure(Recorder& recorder, const Call& call) {
    const auto now = steady_clock::now();
    std::unique_lock lock(mutex_);
    // A pool's refusal is paced apart from the cudaMalloc whose form it has.
    Pace& pace = paces_[{call.is(Call::in_pool) ? CallId::count : call.id, call.status}];
    if (now < pace.next) return;
    pace.next = now + pace.gap;
    pace.gap = std::min(2 * pace.gap, longest_probe_gap);
    lock.unlock();

    aside([&] {
        if (is_refusal(call)) {
            probe_refusal(recorder, call);
        } else {
            probe_start(recorder, call);
        }
        recorder.recording.store.secure(false);
    });
}

void FailureWatch::on_failed_load(Recorder& recorder, std::string_view library, std::string_view error) {
    recorder.expect_verdict();
    recorder.note(
        fact::Load{std::string(library), std::string(error), this_thread.nesting.depth, take_stack(recorder)});

    // A program may try many names for one library. But only the driver's right name says whether there is one.
    const std::string_view name = file_name(library) == driver_soname ? file_name(library) : gpu_library(library)->stem;
    std::unique_lock lock(mutex_);
    const bool is_first = probed_libraries_.emplace(name).second;
    lock.unlock();
    if (is_first) probe_load(recorder, library);
}

void FailureWatch::complete_evidence(Recorder& recorder) {
    aside([&] {
        for (const Call& call : recorder.model().ask(failures_to_probe_late)) probe_late(recorder, call);
    });
}

void FailureWatch::explain_ending(Recorder& recorder, int status) const {
    if (has_told_) tell_counts(recorder);
    if (status != 0) tell_the_rest(recorder);
}

}  // namespace cuguard::shim
