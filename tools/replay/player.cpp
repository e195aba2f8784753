#include "tools/replay/player.hpp"

#include "tools/common/traces.hpp"
#include "tools/replay/checkpoint.hpp"
#include "tools/replay/cuda.hpp"
#include "tools/replay/levels.hpp"
#include "tools/replay/pools.hpp"
#include "tools/replay/stage.hpp"
#include "tracer/calls/status.hpp"
#include "tracer/state/origin.hpp"

namespace cuguard::replaying {
namespace {

constexpr uint64_t records_between_reports = 1 << 16;

/// Whether a record is one to issue: the program's own call, a context that was made or released inside one, or a free
/// that the program made at cuguard's request.
bool is_step(const Call& call) {
    if (call.is(Call::started) || call.is(Call::retried)) return false;
    if (call.depth == 0) return true;
    if (call.status != 0 || call.is(Call::layered)) return false;
    const Effect effect = call.info().effect;
    return effect == Effect::retain_context || effect == Effect::release_context ||
           (call.is(Call::injected) && (effect == Effect::free || effect == Effect::unmap));
}

/// A request that failed in the recording, and that the program may go on to repeat.
struct Refusal {
    CallId id{};
    uint64_t recorded_bytes = 0;
    uint64_t replayed_bytes = 0;
    bool resized = false;
    std::optional<Call> granted;  ///< if it succeeded here, so that the program would not have repeated it
};

class Player {
public:
    Player(const Part& part, const Channel& conductor)
        : part_(part), conductor_(conductor), file_(part.trace), reader_(file_), state_(reader_) {}

    Request play();

private:
    void take_turn(Ticks ticks, bool may_wait);
    void step(const Call& recorded);
    void allocate(const Call& recorded);
    void create(const Call& recorded);
    std::optional<Call> issue(const Call& recorded, uint64_t bytes);
    void conclude(const Call& recorded, const Call& replayed);
    void differ(Difference::Kind kind, const Call& recorded, const Call& replayed);
    const Framework* framework_at(uint32_t stack);

    const Part& part_;
    const Channel& conductor_;
    const TraceFile file_;
    Reader reader_;
    State state_;  ///< only its stacks and notes are kept up
    Stage stage_{part_};
    uint64_t time_ = 0;
    Levels levels_{part_, conductor_, time_};
    Pools pools_;
    std::map<std::pair<uint32_t, int>, Refusal> refusals_;       ///< by thread and GPU
    std::map<std::pair<CallId, uint64_t>, Call> early_handles_;  ///< by context: made where the recording failed
    std::map<uint32_t, const Framework*> frameworks_;            ///< by stack
    Outcome outcome_;
    uint64_t steps_ = 0;
    uint64_t records_ = 0;
    std::optional<uint64_t> granted_until_;
};

void Player::take_turn(Ticks ticks, bool may_wait) {
    time_ = state_.process.header.start_unix_ns + state_.process.duration(ticks).count();
    if (granted_until_ && time_ <= *granted_until_ && !may_wait) return;
    conductor_.send(Request{.kind = Request::Kind::turn, .time = time_, .progress = records_, .may_wait = may_wait});
    const auto grant = conductor_.receive<Grant>();
    if (!grant) throw InputError("the replay was ended");
    granted_until_ = may_wait ? std::nullopt : std::optional(grant->until);
}

const Framework* Player::framework_at(uint32_t stack) {
    const auto [entry, added] = frameworks_.try_emplace(stack);
    if (added) entry->second = framework_of(state_, state_.stack(stack));
    return entry->second;
}

void Player::differ(Difference::Kind kind, const Call& recorded, const Call& replayed) {
    auto& all = outcome_.differences;
    auto same = std::ranges::find_if(all, [&](const Difference& d) {
        return d.kind == kind && d.recorded.id == recorded.id &&
               (kind != Difference::Kind::status || (d.recorded.status == 0) == (recorded.status == 0));
    });
    if (same == all.end()) same = all.insert(same, {kind, recorded, replayed});
    ++same->count;
}

void Player::conclude(const Call& recorded, const Call& replayed) {
    if (recorded.status == replayed.status) return;
    // cuDNN 9 has other numbers for the same names.
    const Api api = recorded.info().api;
    if (status_name(api, recorded.status) != status_name(api, replayed.status))
        differ(Difference::Kind::status, recorded, replayed);
    // What the program would have done about a new failure is not in the trace.
    outcome_.stopped |= recorded.status == 0 && is_failure(replayed);
}

std::optional<Call> Player::issue(const Call& recorded, uint64_t bytes) {
    Call call = recorded;
    set(call, Role::bytes, bytes);
    std::optional<Call> replayed = stage_.issue(call);
    ++(replayed ? outcome_.calls : outcome_.left_out[recorded.id]);
    return replayed;
}

void Player::allocate(const Call& recorded) {
    const uint64_t asked = recorded[Role::bytes];
    const Framework* framework = asked >= MiB ? framework_at(recorded.stack) : nullptr;
    const std::pair key(recorded.place.thread, recorded.device());
    Refusal request{recorded.id, asked, asked};
    bool repeats = false;
    if (const auto earlier = refusals_.extract(key)) {
        const Refusal& last = earlier.mapped();
        // Frameworks ask for the same again once they have emptied a cache, or for a tenth less.
        const bool same = asked == last.recorded_bytes;
        repeats = last.id == recorded.id && (same || asked / KiB == backed_off(last.recorded_bytes) / KiB);
        if (repeats) {
            request = last;
            request.recorded_bytes = asked;
            request.replayed_bytes = last.replayed_bytes == last.recorded_bytes ? asked
                                     : same                                     ? last.replayed_bytes
                                                                                : backed_off(last.replayed_bytes);
        } else if (last.granted) {
            stage_.undo(*last.granted);
        }
    }
    if (const auto size = repeats ? std::nullopt : pools_.resize(recorded, framework)) {
        request.replayed_bytes = *size;
        request.resized = true;
        ++outcome_.pools;
        // With no room in its pool, a framework does not ask. If it needed the region, that is a failure here.
        if (*size == 0 && recorded.status != 0) return;
        if (*size == 0) request.replayed_bytes = asked;
    }

    std::optional<Call> replayed = request.granted;
    if (!replayed) {
        replayed = issue(recorded, request.replayed_bytes);
        if (!replayed) return;
        // How little the program could do with is unknown. A region that doubles holds more than half in need.
        const bool backs_off = recorded.status == 0 && framework != nullptr && framework->preallocates();
        const uint64_t least = std::max(request.replayed_bytes / (request.resized ? 16 : 2), 16 * MiB);
        const uint64_t unit = recorded.info().space == Space::physical ? 2 * MiB : 256;
        while (backs_off && replayed->status == cuda_status::out_of_memory && backed_off(replayed->bytes()) >= least)
            replayed = issue(recorded, backed_off(replayed->bytes()) / unit * unit);
        if ((*replayed)[Role::bytes] != asked) differ(Difference::Kind::size, recorded, *replayed);
        conclude(recorded, *replayed);
    }
    if (recorded.status != 0) {
        if (replayed->status == 0) request.granted = replayed;
        refusals_[key] = request;
    } else if (replayed->status == 0) {
        stage_.adopt(recorded, *replayed);
        pools_.see_grant(recorded, replayed->bytes(), framework);
    }
}

void Player::create(const Call& recorded) {
    const std::pair key(recorded.id, recorded.place.context);
    const auto early = early_handles_.extract(key);
    const std::optional<Call> replayed = early ? early.mapped() : issue(recorded, 0);
    if (!replayed) return;
    if (!early) conclude(recorded, *replayed);
    if (replayed->status != 0) return;
    if (recorded.status == 0) {
        stage_.adopt(recorded, *replayed);
    } else {
        early_handles_[key] = *replayed;
    }
}

void Player::step(const Call& recorded) {
    const CallInfo& row = recorded.info();
    const bool ended_capture = row.effect == Effect::end_capture && ends_capture(recorded.status);
    const bool lacked_memory =
        recorded.status != 0 && std::ranges::count(part_.shortages, std::pair(recorded.id, recorded.status)) > 0;
    if (recorded.status != 0 && !lacked_memory && !ended_capture) return;
    if (recorded.is(Call::injected) && !part_.keeps_reclaimed) return;
    if (stage_.was_overtaken(recorded)) return;

    // A context may be current by the time that the call which makes it returns.
    const bool comes_first = row.makes_context() && !stage_.knows(recorded.place.context);
    const bool has_context = stage_.enter(comes_first ? Place{} : recorded.place);
    // The library that made this context had initialised the driver, in a call that is not a step.
    if (row.makes_context() && recorded.depth > 0) driver_call("cuInit", 0U);
    const bool is_new = row.makes_context() && !stage_.knows(recorded[Role::object]);
    if (recorded.device() != no_device)
        levels_.prepare(steps_, recorded, stage_.gpu(recorded.device()), has_context, is_new);
    if (row.effect == Effect::allocate) return allocate(recorded);
    if (row.effect == Effect::create) return create(recorded);

    const std::optional<Call> replayed = issue(recorded, recorded[Role::bytes]);
    if (!replayed || ended_capture) return;
    conclude(recorded, *replayed);
    if (row.effect == Effect::close_context || row.effect == Effect::reset_device) {
        refusals_.clear();
        early_handles_.clear();
    }
    if (row.effect != Effect::query || replayed->status != 0 || recorded.status != 0) return;
    pools_.see_query(recorded, *replayed);
    const auto differs = [&](Role role) { return recorded[role] != 0 && recorded[role] != (*replayed)[role]; };
    if (differs(Role::free) || differs(Role::total)) differ(Difference::Kind::answer, recorded, *replayed);
}

Request Player::play() {
    if (state_.dropped_calls > 0) {
        take_turn(state_.last_time, false);
        calls_to_restore(state_.ledger, [&](const Call& call) {
            ++steps_;
            if (!outcome_.stopped) step(call);
        });
    }
    while (const Event* event = outcome_.stopped ? nullptr : reader_.next(part_.until)) {
        const Call& call = event->call;
        if (event->kind == Event::Kind::whole_stack ||
            (event->kind == Event::Kind::note && event->note.topic == fact::Module::topic))
            state_.apply(*event);
        if (event->kind != Event::Kind::call || call.is(Call::started) || call.is(Call::in_pool)) continue;
        if (++records_ % records_between_reports == 0) granted_until_.reset();
        if (!is_step(call)) continue;
        take_turn(event->time, part_.may_wait && (call.info().effect == Effect::create || call.info().makes_context()));
        ++steps_;
        step(call);
    }
    stage_.flush();
    outcome_.drift = std::move(levels_).found();
    return {.kind = Request::Kind::done, .time = time_, .progress = records_, .outcome = std::move(outcome_)};
}

}  // namespace

int play(int socket) {
    const Channel conductor(socket);
    const std::optional<Part> part = conductor.receive<Part>();
    if (!part) throw InputError("--player is for cuguard's own use");
    try {
        Player player(*part, conductor);
        conductor.send(player.play());
        // The process holds its memory until the conductor hangs up. Ending then gives all of it back.
        conductor.receive<Grant>();
    } catch (const InputError& error) {
        conductor.send(Request{.kind = Request::Kind::error, .error = error.what()});
    }
    return 0;
}

}  // namespace cuguard::replaying
