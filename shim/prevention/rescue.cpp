#include "shim/prevention/rescue.hpp"

#include <fmt/format.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

#include "shim/explain/probes.hpp"
#include "shim/prevention/reclaim.hpp"
#include "shim/session.hpp"
#include "tracer/base/text.hpp"
#include "tracer/calls/status.hpp"
#include "tracer/diagnosis/shortage.hpp"
#include "tracer/diagnosis/verdict.hpp"
#include "tracer/host/machine.hpp"

namespace cuguard::shim {
namespace {

using namespace std::chrono_literals;
using Stage = RescueTurn::Stage;
using std::chrono::steady_clock;

/// With less than this free, a library's first handle may well fail, so idle memory is reclaimed beforehand.
constexpr uint64_t first_handle_room = 768 * MiB;
/// Less than any first handle of cuDNN or cuBLAS has been reported to take, and more than any later one.
constexpr uint64_t least_room = 64 * MiB;
/// Others who hold less than this are a desktop, which is not going to leave.
constexpr uint64_t worth_waiting_for = 512 * MiB;

/// Sleeps, and returns false if the job was asked to end meanwhile. The signal is taken and sent again, so it has
/// its usual effect, once.
bool sleep_unless_interrupted(std::chrono::nanoseconds time) {
    sigset_t endings;
    sigset_t before;
    sigemptyset(&endings);
    pthread_sigmask(SIG_BLOCK, nullptr, &before);
    for (const int number : {SIGINT, SIGTERM}) {
        struct sigaction action{};
        const bool ignored = sigaction(number, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
        if (!ignored && sigismember(&before, number) == 0) sigaddset(&endings, number);
    }
    pthread_sigmask(SIG_BLOCK, &endings, nullptr);
    const timespec span{time / 1s, (time % 1s).count()};
    siginfo_t info{};
    const int number = sigtimedwait(&endings, &info, &span);
    if (number > 0 && syscall(SYS_rt_tgsigqueueinfo, getpid(), syscall(SYS_gettid), number, &info) != 0) raise(number);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return number <= 0;
}

/// One pause of a wait. False once the wait is over.
bool wait_a_little(Recorder& recorder, const Call& call) {
    Session& session = recorder.session;
    RescueTurn& turn = recorder.rescue;
    if (turn.stage != Stage::waiting) {
        if (turn.holders.empty() || steady_clock::now() < session.rescue.no_wait_until.load()) return false;
        turn.stage = Stage::waiting;
        turn.began = steady_clock::now();
        turn.pause = 50ms;
        turn.interrupts = session.store.interrupts();
        recorder.intervene("wait",
                           fmt::format("{} lacks memory on GPU {}: {}; waiting for up to {}", call.info().name,
                                       call.device(), turn.holders, format_time(session.settings.retry)),
                           LogLevel::warn);
    }
    const auto left = turn.began + session.settings.retry - steady_clock::now();
    // Workers that fail together must not all try again together.
    const auto jittered =
        turn.pause / 2 + turn.pause * static_cast<int>((recorder.clock.now() ^ session.pid) % 64) / 64;
    turn.pause = std::min(turn.pause * 3 / 2, std::chrono::milliseconds(500));
    if (left > 0s && sleep_unless_interrupted(std::min<std::chrono::nanoseconds>(left, jittered)) &&
        session.store.interrupts() == turn.interrupts && !session.exiting) {
        return true;
    }
    turn.stage = Stage::over;
    session.rescue.no_wait_until = steady_clock::now() + session.settings.retry;
    recorder.intervene("gave-up",
                       fmt::format("stopped waiting after {}", format_time(steady_clock::now() - turn.began)));
    return false;
}

std::optional<uint64_t> free_memory() {
    const Driver* cuda = driver();
    uint64_t free = 0;
    uint64_t total = 0;
    return cuda != nullptr && cuda->read_memory(free, total) == 0 ? std::optional(free) : std::nullopt;
}

/// Waits before the first attempt, where that attempt could only fail.
bool wait_for_room(Recorder& recorder, const Call& call) {
    const Occupancy occupancy = probe_nvml(recorder.device(call.device()).uuid, true);
    const Neighbours neighbours(occupancy.card, occupancy.holders);
    if (neighbours.bytes.value_or(0) < worth_waiting_for) return false;
    recorder.rescue.holders = printable(Neighbours::describe(neighbours.holders.front()));
    while (free_memory().value_or(least_room) < least_room && wait_a_little(recorder, call)) {
    }
    return true;
}

/// Records the failed attempt, and asks the diagnosis whether more memory would help.
std::optional<Prospect> examine(Recorder& recorder, const Invocation& invocation, State& state) {
    Call attempt = invocation.call;
    attempt.flags |= Call::retried;
    attempt.end = recorder.clock.now();
    ++attempt.depth;
    recorder.lane.append(attempt);
    probe_call(recorder, attempt, probe_of(attempt));
    state = recorder.session.store.fold();
    for (const Failure& failure : state.failures.list) {
        const bool same = failure.kind == Failure::Kind::call && failure.call.id == attempt.id &&
                          failure.call.status == attempt.status;
        if (same) return prospect(state, failure);
    }
    return std::nullopt;
}

/// When work that began at `began` and was in vain may be done again, so that it takes a twentieth of the time at most.
steady_clock::time_point rested_after(steady_clock::time_point began) {
    return began + 20 * (steady_clock::now() - began);
}

bool is_allowed(const Recorder& recorder, const Invocation& invocation) {
    // One rank of a collective must not try again alone. During a capture, freeing memory would spoil it.
    return recorder.session.settings.retry.count() > 0 && invocation.call.info().api != Api::nccl &&
           !invocation.outer.in_collective && !invocation.outer.injected && recorder.session.rescue.open_captures == 0;
}

}  // namespace

bool make_room(Recorder& recorder, const Invocation& invocation) {
    const Call& call = invocation.call;
    if (!is_allowed(recorder, invocation) || invocation.outer.in_create) return false;
    const Api api = call.info().api;
    const bool first = !recorder.session.rescue.has_handle[static_cast<size_t>(api)];
    // Programs make FFT plans by the thousand, and each look at the ledger costs a pass over the trace.
    if (call.memory.free_before >= (first ? first_handle_room : api == Api::cufft ? 0 : least_room)) return false;
    auto& no_room_until = recorder.session.rescue.no_room_until[static_cast<size_t>(api)];
    const auto began = steady_clock::now();
    if (began < no_room_until.load()) return false;

    recorder.rescue.done = reclaim(recorder, invocation, recorder.session.store.fold().ledger);
    if (recorder.rescue.done.empty()) no_room_until = rested_after(began);
    const bool doomed =
        first && (api == Api::cudnn || api == Api::cublas) && free_memory().value_or(least_room) < least_room;
    return (doomed && wait_for_room(recorder, call)) || !recorder.rescue.done.empty();
}

bool may_rescue(const Recorder& recorder, const Invocation& invocation) noexcept {
    const Call& call = invocation.call;
    const CallInfo& row = call.info();
    if (!is_allowed(recorder, invocation) || recorder.rescue.stage == Stage::over || call.is(Call::refused))
        return false;
    if (row.effect == Effect::create)
        return !invocation.outer.in_create && may_mean_out_of_memory(row.api, call.status);
    // Only the driver's calls are repeated, beneath the runtime, so that no stale last error is left. The program's
    // own allocations are not: frameworks count on a prompt refusal.
    const bool wanted = row.makes_context() ||
                        (row.effect == Effect::allocate && invocation.outer.in_create && call.device() != no_device);
    return wanted && row.api == Api::driver && call.status == cuda_status::out_of_memory;
}

bool rescue(Recorder& recorder, const Invocation& invocation) {
    RescueTurn& turn = recorder.rescue;
    if (turn.stage == Stage::untried) {
        // The call that this one is inside must end on the slow path too, where the turn is closed.
        this_thread.quick = false;
        turn.stage = Stage::over;
        auto& no_hope_until = recorder.session.rescue.no_hope_until[static_cast<size_t>(invocation.call.info().api)];
        const auto began = steady_clock::now();
        if (began < no_hope_until.load()) return false;

        State state;
        const auto hope = examine(recorder, invocation, state);
        if (hope && hope->others >= worth_waiting_for) turn.holders = hope->holders;
        const std::string done = hope ? reclaim(recorder, invocation, state.ledger) : "";
        turn.done += (turn.done.empty() || done.empty() ? "" : ", and ") + done;
        if (done.empty() && (turn.holders.empty() || began < recorder.session.rescue.no_wait_until.load())) {
            no_hope_until = rested_after(began);
            return false;
        }
        turn.stage = Stage::reclaimed;
        if (!done.empty()) return true;
    }
    // A failed create may leak, and may be slow, so it is repeated only once more memory is free.
    const uint64_t had = invocation.call.memory.total != 0 ? invocation.call.memory.free_after : Memory::unknown;
    while (wait_a_little(recorder, invocation.call)) {
        if (had == Memory::unknown || free_memory().value_or(Memory::unknown) > had) return true;
    }
    turn.stage = Stage::over;
    return false;
}

void follow_rescue(Recorder& recorder, const Invocation& invocation) {
    const Call& call = invocation.call;
    const CallInfo& row = call.info();
    RescueState& state = recorder.session.rescue;
    if (row.effect == Effect::begin_capture && call.status == 0) ++state.open_captures;
    if (row.effect == Effect::end_capture && ends_capture(call.status) && state.open_captures > 0)
        --state.open_captures;
    if (row.effect == Effect::create && call.status == 0) state.has_handle[static_cast<size_t>(row.api)] = true;
    if (call.depth != 0) return;

    this_thread.quick = recorder.session.allows_quick_path();
    RescueTurn turn = std::exchange(recorder.rescue, {});
    if (call.status != 0) return;
    if (turn.stage == Stage::waiting) {
        turn.done += fmt::format("{}waited {}", turn.done.empty() ? "" : ", and ",
                                 format_time(steady_clock::now() - turn.began));
    }
    if (turn.done.empty()) return;
    const bool had_failed = turn.stage != Stage::untried;
    recorder.intervene("rescue",
                       fmt::format("{} {}: {}", had_failed ? "rescued" : "made room for", row.name, turn.done),
                       LogLevel::warn);
}

}  // namespace cuguard::shim
