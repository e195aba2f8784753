#include "shim/prevention/limit.hpp"

#include <fmt/format.h>
#include <sched.h>

#include "shim/prevention/answer.hpp"
#include "shim/record/recorder.hpp"
#include "tracer/calls/status.hpp"
#include "tracer/state/follower.hpp"

namespace cuguard::shim {
namespace {

using Gate = Limit::Gate;

/// The driver chooses a pitch only when it allocates. This is the alignment of all current cards.
constexpr uint64_t pitch_alignment = 512;
/// How often the model is asked about one request while other threads' calls keep being recorded.
constexpr int most_looks = 1000;

/// The decision on the thread's current allocation. A runtime call and the driver's inside it get one between them.
struct Decision {
    bool is_made = false;
    Gate* gate = nullptr;  ///< if it was admitted
    uint64_t bytes = 0;
};
CUGUARD_THREAD_LOCAL Decision decision;

bool is_limited(const Invocation& invocation) {
    return invocation.call.info().effect == Effect::allocate && !invocation.outer.in_create;
}

bool was_admitted(const Invocation& invocation) {
    return is_limited(invocation) && !invocation.call.is(Call::layered) && decision.gate != nullptr;
}

uint64_t expected_bytes(const Call& call) {
    if (!call.info().has(Role::pitch)) return call.bytes();
    Call pitched = call;
    pitched.values[call.info().index(Role::pitch)] =
        (call[Role::width] + pitch_alignment - 1) / pitch_alignment * pitch_alignment;
    return pitched.bytes();
}

int device_of(Recorder& recorder, const Call& call) {
    if (call[Role::pool] == 0) return call.device();
    return recorder.model().ask([&](const State& state) { return state.ledger.device_of(call); });
}

uint64_t held_on(Recorder& recorder, int device) {
    return recorder.model().ask([&](const State& state) { return state.ledger.gpu_or_blank(device).own_bytes; });
}

/// 0 while it is a share of a card that the driver cannot describe yet.
uint64_t cap_of(Recorder& recorder, Gate& gate, int device) {
    if (gate.cap == 0) {
        const Amount& amount = *recorder.settings.limit;
        gate.cap = amount.of(amount.share < 1 ? recorder.device(device).total : UINT64_MAX);
    }
    return gate.cap;
}

bool pass_under(Gate& gate, uint64_t ceiling, uint64_t bytes) {
    uint64_t admitted = gate.admitted;
    while (admitted <= ceiling && bytes <= ceiling - admitted) {
        if (gate.admitted.compare_exchange_weak(admitted, admitted + bytes)) return true;
    }
    return false;
}

/// Admits the request, or returns how much is in use.
std::optional<uint64_t> refusal(Recorder& recorder, Gate& gate, int device, uint64_t bytes) {
    if (pass_under(gate, gate.ceiling, bytes)) return std::nullopt;
    for (int look = 1;; ++look) {
        const uint64_t recorded = gate.recorded;
        const uint64_t held = held_on(recorder, device);
        const uint64_t ceiling = recorded + gate.cap - std::min<uint64_t>(gate.cap, held);
        gate.ceiling = ceiling;
        if (pass_under(gate, ceiling, bytes)) return std::nullopt;

        // A call that was recorded during the question may have counted both as held and as on its way.
        const bool is_exact = gate.returned == recorded;
        const bool could_fit = bytes <= ceiling - recorded;
        if (is_exact || !could_fit || look == most_looks) return held + (gate.admitted - recorded);
        sched_yield();
    }
}

}  // namespace

void Limit::before_call(Recorder& recorder, Invocation& invocation) {
    Call& call = invocation.call;
    if (!is_limited(invocation)) return;
    if (!call.is(Call::layered)) decision = {};
    if (decision.is_made) return;

    const int device = device_of(recorder, call);
    Gate* gate = gate_of(device);
    // If the runtime has yet to start CUDA, the driver's call inside this one will do.
    if (gate == nullptr || cap_of(recorder, *gate, device) == 0) return;

    const uint64_t bytes = expected_bytes(call);
    const std::optional<uint64_t> in_use = refusal(recorder, *gate, device, bytes);
    decision.is_made = true;
    if (!in_use) {
        decision.gate = gate;
        decision.bytes = bytes;
        return;
    }
    call.status = cuda_status::out_of_memory;
    call.flags |= Call::refused;
    recorder.intervene("limit", fmt::format("refused {} on GPU {}, with {} of the {} limit in use", format_size(bytes),
                                            device, format_size(*in_use), format_size(gate->cap)));
}

void Limit::before_record(Recorder& recorder, Invocation& invocation) {
    if (was_admitted(invocation)) decision.gate->returned += decision.bytes;
    if (!is_answered_query(invocation)) return;

    const uint64_t card = card_size(recorder, invocation);
    const uint64_t total = std::min(card, recorder.settings.limit->of(card));
    const uint64_t held = held_on(recorder, invocation.call.device());
    lower_answer(recorder, invocation, total - std::min(total, held), total);
}

void Limit::after_record(Recorder& recorder, const Invocation& invocation) {
    if (was_admitted(invocation)) {
        decision.gate->recorded += decision.bytes;
        decision = {};
    }
    // If there is a reserve too, that tells of the answer.
    if (!was_lowered(invocation) || invocation.withheld != 0) return;
    Gate* gate = gate_of(invocation.call.device());
    if (gate != nullptr && !gate->query_announced.exchange(true)) {
        recorder.intervene("limit-query", describe_lowering(invocation));
    }
}

}  // namespace cuguard::shim
