#include "shim/prevention/rescue.hpp"

#include <fmt/ranges.h>

#include "shim/explain/probes.hpp"
#include "shim/frameworks/pytorch.hpp"
#include "shim/prevention/reclaim.hpp"
#include "shim/prevention/wait.hpp"
#include "shim/record/recorder.hpp"
#include "tracer/calls/status.hpp"
#include "tracer/diagnosis/neighbours.hpp"
#include "tracer/diagnosis/thresholds.hpp"
#include "tracer/diagnosis/verdict.hpp"
#include "tracer/host/machine.hpp"
#include "tracer/state/follower.hpp"

namespace cuguard::shim {

/// What has been done for one call of the program's, with all that is inside it.
struct Rescue::Turn {
    bool has_failed = false;
    bool is_over = false;
    std::string holders;  ///< who is worth waiting for, if anyone
    std::optional<Wait> wait;
    std::vector<std::string> done;
};

namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

/// A probe takes NVML tens of milliseconds, so within a cascade of failures the last one's evidence stands.
constexpr auto evidence_lasts = 1s;

CUGUARD_THREAD_LOCAL Rescue::Turn* current_turn = nullptr;

Rescue::Turn& open_turn() {
    // The call that this one is inside must end on the slow path too, where the turn is closed.
    this_thread.leave_quick_path();
    if (current_turn == nullptr) current_turn = new Rescue::Turn;
    return *current_turn;
}

/// One rank of a collective must not try again alone.
bool is_rescuable(const Invocation& invocation) {
    return invocation.call.info().api != Api::nccl && !invocation.outer.in_collective && !invocation.outer.injected;
}

/// Freeing memory would spoil a capture on any thread.
bool is_capturing(const State& state) { return !state.ledger.open_captures.empty(); }

/// With less than this free, the create may well fail.
uint64_t likely_need(Api api, bool is_first) {
    if (is_first) return threshold::first_handle_need;
    // Programs make FFT plans by the thousand, and a cache that was emptied for each would be of no use.
    if (api == Api::cufft) return 0;
    return threshold::later_handle_need;
}

bool has_room_for_any_handle() {
    return free_memory().value_or(threshold::later_handle_need) >= threshold::later_handle_need;
}

/// Records the failed attempt, one level down, since the program will not see it.
Call record_attempt(Recorder& recorder, const Call& call) {
    Call attempt = call;
    attempt.flags |= Call::retried;
    attempt.end = recorder.clock.now();
    ++attempt.depth;
    recorder.expect_verdict();
    recorder.append(attempt);
    return attempt;
}

/// Empty unless the diagnosis finds that more free memory would cure the failure.
std::optional<Prospect> examine(Recorder& recorder, const Call& attempt) {
    const bool has_fresh_evidence = recorder.model().ask([&](const State& state) {
        const Failure* failure = state.failures.find_call(attempt.id, attempt.status);
        if (failure == nullptr || !failure->evidence.nvml) return false;
        return state.process.duration(attempt.end - std::min(attempt.end, failure->probed_at)) < evidence_lasts;
    });
    if (!has_fresh_evidence) probe_fully(recorder, attempt);
    return recorder.model().ask([&](const State& state) {
        const Failure* failure = state.failures.find_call(attempt.id, attempt.status);
        return failure != nullptr ? prospect(state, *failure) : std::nullopt;
    });
}

/// Returns whether anything was freed.
bool reclaim_for(Rescue::Turn& turn, Recorder& recorder, const Invocation& invocation) {
    const std::vector<std::string> done = reclaim(recorder, invocation);
    turn.done.insert(turn.done.end(), done.begin(), done.end());
    return !done.empty();
}

}  // namespace

/// One pause of the turn's wait, which this begins if need be. False if there is to be no more waiting.
bool Rescue::wait_a_little(Recorder& recorder, const Call& call, Turn& turn) {
    if (!turn.wait) {
        if (turn.holders.empty() || steady_clock::now() < no_wait_until_.load()) return false;
        turn.wait.emplace(recorder, call, turn.holders);
    }
    if (turn.wait->pause(recorder)) return true;

    recorder.intervene("gave-up", fmt::format("stopped waiting after {}", format_time(turn.wait->elapsed())));
    no_wait_until_ = steady_clock::now() + recorder.settings.retry;
    turn.wait.reset();
    turn.is_over = true;
    return false;
}

/// For a first attempt that could only fail.
void Rescue::wait_before_trying(Recorder& recorder, const Call& create) {
    if (steady_clock::now() < no_wait_until_.load()) return;
    const Occupancy occupancy = probe_nvml(recorder.device(create.device()).uuid, true);
    const Neighbours neighbours(occupancy.card, occupancy.holders);
    if (neighbours.bytes.value_or(0) < threshold::worth_waiting_for) return;

    Turn& turn = open_turn();
    turn.holders = printable(Neighbours::describe(neighbours.holders.front()));
    while (!has_room_for_any_handle() && wait_a_little(recorder, create, turn)) {
    }
}

void Rescue::make_room(Recorder& recorder, Invocation& invocation) {
    Call& create = invocation.call;
    const Api api = create.info().api;
    if (create.memory.free_before >= threshold::first_handle_need) return;
    const auto [is_first, captures] = recorder.model().ask(
        [&](const State& state) { return std::pair(state.ledger.is_first_handle(create), is_capturing(state)); });
    if (captures || create.memory.free_before >= likely_need(api, is_first)) return;

    reclaim_for(open_turn(), recorder, invocation);
    const bool is_large = is_first && (api == Api::cudnn || api == Api::cublas);
    if (is_large && !has_room_for_any_handle()) wait_before_trying(recorder, create);
    measure_before(create);
}

void Rescue::before_call(Recorder& recorder, Invocation& invocation) {
    Call& call = invocation.call;
    const Effect effect = call.info().effect;
    if (effect == Effect::allocate && call.is(Call::injected)) call.status = pytorch::answer_to_request();
    if (effect == Effect::create && is_rescuable(invocation) && !invocation.outer.in_create) {
        quietly([&] { make_room(recorder, invocation); });
    }
}

bool Rescue::may_retry(const Invocation& invocation) const {
    const Call& call = invocation.call;
    const CallInfo& row = call.info();
    if (!is_rescuable(invocation) || call.is(Call::refused)) return false;
    if (current_turn != nullptr && current_turn->is_over) return false;
    if (row.effect == Effect::create)
        return !invocation.outer.in_create && may_mean_out_of_memory(row.api, call.status);

    // Only the driver's calls are repeated, beneath the runtime, so that no stale last error is left.
    if (row.api != Api::driver || call.status != cuda_status::out_of_memory) return false;
    // The program's own allocations are not: frameworks count on a prompt refusal.
    const bool is_for_handle = row.effect == Effect::allocate && invocation.outer.in_create;
    return row.makes_context() || (is_for_handle && call.device() != no_device);
}

bool Rescue::prepare_retry(Recorder& recorder, Invocation& invocation) {
    const Call& call = invocation.call;
    if (recorder.model().ask(is_capturing)) return false;

    Turn& turn = open_turn();
    if (!std::exchange(turn.has_failed, true) && !turn.wait) {
        std::optional<Prospect> hope;
        aside([&] { hope = examine(recorder, record_attempt(recorder, call)); });
        if (hope && hope->others >= threshold::worth_waiting_for) turn.holders = hope->holders;
        if (hope && reclaim_for(turn, recorder, invocation)) return true;
    }
    // A failed create may leak, and may be slow, so it is repeated only once more memory is free.
    const uint64_t had = call.memory.total != 0 ? call.memory.free_after : Memory::unknown;
    while (wait_a_little(recorder, call, turn)) {
        if (had == Memory::unknown || free_memory().value_or(Memory::unknown) > had) return true;
    }
    turn.is_over = true;
    return false;
}

void Rescue::after_record(Recorder& recorder, const Invocation& invocation) {
    const Call& call = invocation.call;
    if (call.depth != 0 || current_turn == nullptr) return;
    const std::unique_ptr<Turn> turn(std::exchange(current_turn, nullptr));
    if (turn->wait) turn->done.push_back("waited " + format_time(turn->wait->elapsed()));
    if (call.status != 0 || turn->done.empty()) return;

    const std::string_view verb = turn->has_failed || turn->wait ? "rescued" : "made room for";
    recorder.intervene("rescue", fmt::format("{} {}: {}", verb, call.info().name, fmt::join(turn->done, ", and ")),
                       LogLevel::warn);
}

}  // namespace cuguard::shim
