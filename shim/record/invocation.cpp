#include "shim/record/invocation.hpp"

#include <fmt/format.h>

#include "shim/interpose/loads.hpp"
#include "shim/prevention/reclaim.hpp"
#include "shim/session.hpp"
#include "tracer/calls/status.hpp"
#include "tracer/state/failures.hpp"

namespace cuguard::shim {
namespace {

bool starts_something(const CallInfo& row) {
    return row.effect == Effect::create || row.effect == Effect::initialise || row.makes_context();
}

/// Sets the call's total and returns the free figure, if there is a context to ask.
uint64_t measure(Call& call) {
    const Driver* cuda = driver();
    uint64_t free = 0;
    uint64_t total = 0;
    if (cuda == nullptr || cuda->read_memory(free, total) != 0) return Memory::unknown;
    call.memory.total = total;
    return free;
}

/// Whether the current context's figures say anything about the GPU that the call is for.
bool is_measurable(const Call& call) { return call.device() == std::max(call.place.device, 0); }

/// A call that fails for want of a context has no GPU of its own. It gets that of the context that could not be made.
void name_failing_device(Recorder& recorder, Call& call) {
    if (call.info().makes_context()) recorder.failed_device = call.device();
    call.place.device = recorder.failed_device;
    recorder.lane.move_to(call.place);
}

void track_contexts(Recorder& recorder, const Call& call) {
    const Effect effect = call.info().effect;
    const Driver* cuda = driver();
    if (effect == Effect::release_context) {
        // The runtime may hold references that were taken out of our sight, so the driver is asked.
        if (cuda == nullptr || cuda->primary_context_is_active(call.device())) return;
        recorder.note(fact::ContextEnded{call.device()});
        recorder.session.limit.end_primary_context(call.device());
    } else if (effect != Effect::close_context && effect != Effect::reset_device) {
        return;
    }
    ++recorder.session.context_changes;
}

void remember_first_call(Recorder& recorder, const Call& call) {
    if (recorder.session.first_call != nullptr) return;
    auto first = std::make_unique<Session::FirstCall>(Session::FirstCall{call.id, current_origin(recorder)});
    const Session::FirstCall* none = nullptr;
    if (recorder.session.first_call.compare_exchange_strong(none, first.get())) std::ignore = first.release();
}

void log(const Recorder& recorder, const Call& call) {
    const CallInfo& row = call.info();
    const bool notable = call.depth == 0 && (row.effect == Effect::create || row.effect == Effect::destroy ||
                                             row.makes_context() || row.effect == Effect::close_context);
    const LogLevel level = notable ? LogLevel::info : LogLevel::trace;
    if (!recorder.session.log.wants(level)) return;
    const std::string cost = call.memory.cost() > 0 ? ", taking " + format_size(call.memory.cost()) : "";
    recorder.session.log.write(
        level, fmt::format("[{}] {:{}}{}{}", call.place.thread, "", 2 * call.depth, describe(call), cost));
}

}  // namespace

bool before_call(Invocation& invocation) noexcept {
    settle_load();
    Recorder* recorder = open_recorder();
    if (recorder == nullptr) return false;
    quietly([&] {
        Call& call = invocation.call;
        const CallInfo& row = call.info();
        recorder->locate();
        call.place = recorder->lane.place();
        if (!call.is(Call::layered) && (row.effect == Effect::allocate || starts_something(row)))
            call.stack = take_stack(*recorder);
        if (row.effect == Effect::create) {
            call.start = call.end = recorder->clock.now();
            call.memory.free_before = measure(call);
            Call announcement = call;
            announcement.flags |= Call::started;
            recorder->lane.append(announcement);
            if (make_room(*recorder, invocation)) call.memory.free_before = measure(call);
        }
        if (call.is(Call::injected) && row.effect == Effect::allocate) {
            call.status = answer_to_reclaiming(*recorder);
        } else if (recorder->session.settings.limit) {
            recorder->session.limit.admit(*recorder, invocation);
        }
        if (row.effect != Effect::create) call.start = recorder->clock.now();
    });
    return true;
}

bool should_retry(Invocation& invocation) noexcept {
    // The real function may have forked, and this may be the child.
    Recorder* recorder = open_recorder();
    if (recorder == nullptr || !may_rescue(*recorder, invocation)) return false;
    bool again = false;
    quietly([&] {
        Call& call = invocation.call;
        recorder->locate();
        call.place = recorder->lane.place();
        if (is_measurable(call)) call.memory.free_after = measure(call);
        again = rescue(*recorder, invocation);
        if (again && call.info().effect == Effect::create) call.memory.free_before = measure(call);
    });
    return again;
}

void after_call(Invocation& invocation) noexcept {
    settle_load();
    Recorder* recorder = open_recorder();
    if (recorder == nullptr) return;
    quietly([&] {
        Session& session = recorder->session;
        Call& call = invocation.call;
        const CallInfo& row = call.info();
        call.end = recorder->clock.now();
        // A call that ends a context belongs to that context.
        if (row.effect != Effect::reset_device && row.effect != Effect::close_context) recorder->locate();
        call.place = recorder->lane.place();
        const bool failed = is_failure(call);
        const Place place = call.place;
        if (failed && place.device == no_device) name_failing_device(*recorder, call);
        if ((row.effect == Effect::create || failed || row.effect == Effect::open_context) && is_measurable(call)) {
            call.memory.free_after = measure(call);
        }
        if (row.effect == Effect::query && call.status == 0 && call.depth == 0) lower_query(*recorder, invocation);
        recorder->lane.append(call);
        log(*recorder, call);

        if (session.settings.limit) session.limit.settle(*recorder, invocation);
        if (session.settings.reserve) session.reserve.count_handle(call);
        follow_rescue(*recorder, invocation);
        if (call.status == 0) {
            track_contexts(*recorder, call);
            if (row.makes_context()) recorder->device(call.device());
            remember_first_call(*recorder, call);
            if (starts_something(row) && session.failures.is_first_success(call.id)) notice_exit_early();
        }
        recorder->lane.move_to(place);
        if (call.depth != 0) return;
        recorder->failed_device = no_device;
        if (failed) on_failed_call(*recorder, call);
        if (call.status == 0 && row.api == Api::cudnn) watch_cudnn(*recorder, invocation);
        recorder->last = call;
    });
}

}  // namespace cuguard::shim
