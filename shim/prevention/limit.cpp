#include "shim/prevention/limit.hpp"

#include <fmt/format.h>

#include "shim/session.hpp"
#include "tracer/calls/status.hpp"

namespace cuguard::shim {
namespace {

/// The driver chooses a pitch only when it allocates. This is the alignment of all current cards.
constexpr uint64_t pitch_alignment = 512;

uint64_t expected_bytes(Call call) {
    if (call.info().has(Role::pitch)) {
        call.values[call.info().index(Role::pitch)] =
            (call[Role::width] + pitch_alignment - 1) / pitch_alignment * pitch_alignment;
    }
    return call.bytes();
}

}  // namespace

void Limit::admit(Recorder& recorder, Invocation& invocation) {
    Call& call = invocation.call;
    if (call.info().effect != Effect::allocate || invocation.outer.in_create) return;
    if (!call.is(Call::layered)) recorder.limit_judged = false;
    if (recorder.limit_judged) return;

    std::unique_lock lock(mutex_);
    const int device = ledger_.device_of(call);
    lock.unlock();
    if (device == no_device) return;
    // A share of the card is unknown until the runtime has started CUDA. The driver's call inside this one will do.
    const Amount& amount = *recorder.session.settings.limit;
    const uint64_t card = amount.share < 1 ? recorder.device(device).total : UINT64_MAX;
    if (card == 0) return;

    const uint64_t bytes = expected_bytes(call);
    const uint64_t cap = amount.of(card);
    invocation.judged = recorder.limit_judged = true;
    lock.lock();
    const uint64_t held = ledger_.gpu(device).live_bytes + pending_[device];
    if (bytes <= cap - std::min(cap, held)) {
        pending_[device] += invocation.admitted = bytes;
        invocation.admitted_on = device;
        return;
    }
    lock.unlock();
    call.status = cuda_status::out_of_memory;
    call.flags |= Call::refused;
    recorder.intervene("limit", fmt::format("refused {} on GPU {}, with {} of the {} limit in use", format_size(bytes),
                                            device, format_size(held), format_size(cap)));
}

void Limit::settle(Recorder& recorder, const Invocation& invocation) {
    Call call = invocation.call;
    const Effect effect = call.info().effect;
    // What a framework frees to make room for a create is the program's own.
    if (effect == Effect::create || (effect == Effect::allocate && invocation.outer.in_create)) return;
    if (effect == Effect::allocate && !invocation.judged && (recorder.limit_judged || call.is(Call::layered))) return;
    if (invocation.judged) call.flags &= ~Call::layered;
    call.stack = 0;
    const std::lock_guard lock(mutex_);
    pending_[invocation.admitted_on] -= invocation.admitted;
    ledger_.apply(call);
}

void Limit::end_primary_context(int device) {
    const std::lock_guard lock(mutex_);
    ledger_.end_primary_context(device);
}

uint64_t Limit::used(int device) {
    const std::lock_guard lock(mutex_);
    return ledger_.gpu(device).live_bytes;
}

}  // namespace cuguard::shim
