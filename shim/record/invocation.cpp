// A call's way from its hook into the trace. The three functions at the end are its stations, in order.
#include "shim/record/invocation.hpp"

#include <fmt/format.h>

#include "shim/interpose/listener.hpp"
#include "shim/interpose/loads.hpp"
#include "shim/record/policy.hpp"
#include "shim/record/recording.hpp"

namespace cuguard::shim {
namespace {

bool is_create(const Call& call) { return call.info().effect == Effect::create; }

bool starts_something(const CallInfo& row) {
    return row.effect == Effect::create || row.effect == Effect::initialise || row.makes_context();
}

/// Any call into the runtime may be the first, which loads the driver. If that went wrong, there is no context.
bool may_have_loaded_libraries(const Recorder& recorder, const Call& call) {
    if (call.is(Call::in_pool)) return false;
    return starts_something(call.info()) || (call.status != 0 && recorder.lane.place().context == 0);
}

bool ends_context(const CallInfo& row) {
    return row.effect == Effect::reset_device || row.effect == Effect::close_context;
}

void locate(Recorder& recorder, Call& call) {
    recorder.locate();
    call.place = recorder.lane.place();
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

void measure_after(Call& call) {
    const bool is_for_current_gpu = call.device() == std::max(call.place.device, 0);
    if (is_for_current_gpu) call.memory.free_after = measure(call);
}

/// A process may die inside a create, so the trace hears of one beforehand.
void announce(Recorder& recorder, Call& create) {
    create.start = create.end = recorder.clock.now();
    measure_before(create);
    Call announcement = create;
    announcement.flags |= Call::started;
    recorder.recording.store.count_open_creates(+1);
    recorder.lane.append(announcement);
}

/// A call that fails for want of a context has no GPU of its own. It gets that of the context that could not be made.
void name_failing_device(Recorder& recorder, Call& call) {
    if (call.info().makes_context()) recorder.failed_device = call.device();
    call.place.device = recorder.failed_device;
}

/// A pool knows its GPU, which need not be the thread's current one.
void complete_pool_refusal(Recorder& recorder, Call& call) {
    const int device = call.place.device;
    locate(recorder, call);
    if (call.place.device == device) {
        measure_after(call);
    } else {
        call.place = {call.place.thread, device, Ledger::unknown_context};
    }
}

/// Fills in when and where the call ended, and how full the card then was.
void complete(Recorder& recorder, Call& call) {
    call.end = recorder.clock.now();
    if (call.is(Call::in_pool)) return complete_pool_refusal(recorder, call);
    // A call that ends a context belongs to that context.
    if (!ends_context(call.info())) recorder.locate();
    call.place = recorder.lane.place();

    const bool failed = is_failure(call);
    if (failed && call.place.device == no_device) name_failing_device(recorder, call);
    if (failed || is_create(call) || call.info().effect == Effect::open_context) measure_after(call);
    if (call.depth == 0) recorder.failed_device = no_device;
}

void log(const Recorder& recorder, const Call& call) {
    const CallInfo& row = call.info();
    const bool is_about_handle = row.effect == Effect::create || row.effect == Effect::destroy;
    const bool is_about_context = row.makes_context() || row.effect == Effect::close_context;
    const bool is_notable = call.depth == 0 && (is_about_handle || is_about_context);
    const LogLevel level = is_notable ? LogLevel::info : LogLevel::trace;
    if (!recorder.log().wants(level)) return;

    std::string line = fmt::format("[{}] {:{}}{}", call.place.thread, "", 2 * call.depth, describe(call));
    if (call.memory.cost() > 0) line += ", taking " + format_size(call.memory.cost());
    recorder.log().write(level, line);
}

void record(Recorder& recorder, const Call& call) {
    if (call.depth == 0 && is_failure(call)) recorder.expect_verdict();
    recorder.append(call);
    if (is_create(call)) recorder.recording.store.count_open_creates(-1);
    log(recorder, call);
}

/// Records what a successful call does not show by itself.
void record_consequences(Recorder& recorder, const Call& call) {
    const CallInfo& row = call.info();
    if (row.makes_context()) recorder.device(call.device());
    if (ends_context(row)) ++recorder.recording.context_changes;
    if (row.effect == Effect::release_context) {
        // The runtime may hold references that were taken out of our sight, so the driver is asked.
        const Driver* cuda = driver();
        if (cuda != nullptr && !cuda->primary_context_is_active(call.device())) {
            recorder.note(fact::ContextEnded{call.device()});
            ++recorder.recording.context_changes;
        }
    }
    recorder.remember_if_first(call);
}

}  // namespace

void measure_before(Call& create) { create.memory.free_before = measure(create); }

bool before_call(Invocation& invocation) noexcept {
    Call& call = invocation.call;
    // Such a call loads libraries itself, so we may use the loader too.
    if (starts_something(call.info())) {
        settle_load();
        listener::prepare_for_calls();
    }
    Recorder* recorder = open_recorder();
    if (recorder == nullptr) return false;

    with_room([&] {
        locate(*recorder, call);
        const bool takes_memory = call.info().effect == Effect::allocate || starts_something(call.info());
        if (takes_memory && !call.is(Call::layered)) call.stack = take_stack(*recorder);
        if (is_create(call)) announce(*recorder, call);
    });
    // A policy may wait here, and signals must still reach the thread.
    briefly([&] {
        for (Policy* policy : recorder->recording.policies) policy->before_call(*recorder, invocation);
    });
    // A create's time includes making room for it.
    if (!is_create(call)) call.start = recorder->clock.now();
    return true;
}

bool should_retry(Invocation& invocation) noexcept {
    // The real function may have forked, and this may be the child.
    Recorder* recorder = open_recorder();
    if (recorder == nullptr) return false;

    bool again = false;
    for (Policy* policy : recorder->recording.policies) {
        if (again || !policy->may_retry(invocation)) continue;
        quietly([&] {
            locate(*recorder, invocation.call);
            measure_after(invocation.call);
            again = policy->prepare_retry(*recorder, invocation);
            if (again && is_create(invocation.call)) measure_before(invocation.call);
        });
    }
    return again;
}

void after_call(Invocation& invocation) noexcept {
    Call& call = invocation.call;
    Recorder* recorder = open_recorder();
    if (recorder == nullptr) return;
    if (may_have_loaded_libraries(*recorder, call)) settle_load();

    with_room([&] {
        const std::vector<Policy*>& policies = recorder->recording.policies;
        complete(*recorder, call);
        for (Policy* policy : policies) policy->before_record(*recorder, invocation);
        record(*recorder, call);
        if (call.status == 0) record_consequences(*recorder, call);
        for (Policy* policy : policies) policy->after_record(*recorder, invocation);
    });
    if (call.depth == 0) recorder->allow_quick_path();
}

}  // namespace cuguard::shim
