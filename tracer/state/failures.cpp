#include "tracer/state/failures.hpp"

#include "tracer/base/units.hpp"
#include "tracer/calls/libraries.hpp"
#include "tracer/calls/status.hpp"

namespace cuguard {
namespace {

using Kind = Failure::Kind;

/// No real process comes near this, and it bounds what a damaged trace can cost.
constexpr size_t most_kinds = 1024;
/// A thread is remembered for the sake of a call or a probe in progress, and a server may start one for each request.
constexpr size_t most_threads = 512;

void describe_instance(Failure& failure, const Call& call, const Ledger& ledger) {
    failure.call = call;
    failure.holdings.clear();
    const int device = call.device();
    failure.gpu = ledger.gpu_or_blank(device);
    for (const Site& site : ledger.sites) {
        if (site.device != device || site.live.count == 0) continue;
        failure.holdings.push_back({static_cast<uint32_t>(&site - ledger.sites.data()), site.live});
    }
}

std::string_view stem_of(std::string_view library) { return gpu_library(library).value_or(LibraryName{library}).stem; }

/// Whether the call's success shows that something which could have failed does work.
bool shows_health(const CallInfo& row) {
    return row.effect == Effect::create || row.effect == Effect::allocate || row.effect == Effect::initialise ||
           row.makes_context();
}

/// A job that asks for a new handle is not merely cleaning up. It may need a new communicator for that, though.
bool starts_new_work(const CallInfo& row) { return row.effect == Effect::create && row.api != Api::nccl; }

}  // namespace

bool is_failure(const Call& call) {
    if (call.status == 0 || call.is(Call::injected)) return false;
    const CallInfo& row = call.info();
    if (row.effect == Effect::create) return true;
    if (row.is_library() || call.status == cuda_status::shutting_down) return false;
    if (shows_health(row)) return true;
    // Any call into the runtime may be the one that starts it.
    return row.api == Api::runtime && (is_start_up_error(call.status) || call.status == cuda_status::out_of_memory);
}

Failure* Failures::find(Kind kind, CallId id, int status) {
    const auto found = std::ranges::find_if(
        list, [&](const Failure& f) { return f.kind == kind && f.first.id == id && f.first.status == status; });
    return found != list.end() ? &*found : nullptr;
}

const Failure* Failures::find_call(CallId id, int status) const {
    return const_cast<Failures*>(this)->find(Kind::call, id, status);
}

Failure* Failures::find_load(std::string_view library) {
    const auto found = std::ranges::find_if(
        list, [&](const Failure& f) { return f.kind == Kind::load && stem_of(f.library) == stem_of(library); });
    return found != list.end() ? &*found : nullptr;
}

void Failures::describe(Failure& failure, const Call& call, const Ledger& ledger) {
    describe_instance(failure, call, ledger);
    const Call& inner = threads[call.place.thread].inner;
    failure.inner = inner.end >= call.start ? inner : Call{};
    failure.open_captures = static_cast<uint32_t>(ledger.open_captures.size());
    failure.pools.clear();
    for (const auto& [id, latest] : latest_pools) {
        if (latest.pool.device != call.device() || latest.valid_until < call.end) continue;
        failure.pools.push_back(latest);
        failure.pools.back().refused &= call.is(Call::in_pool);
    }
}

void Failures::forget_old_threads() {
    const auto active = [](const auto& entry) { return std::max(entry.second.inner.end, entry.second.last.end); };
    std::vector<Ticks> times;
    std::ranges::transform(threads, std::back_inserter(times), active);
    std::ranges::sort(times);
    std::erase_if(threads, [&](const auto& entry) { return active(entry) <= times[times.size() / 2]; });
}

void Failures::apply_slowly(const Call& call, const Ledger& ledger) {
    if (call.is(Call::started)) return;
    if (threads.size() > most_threads) forget_old_threads();
    if (call.id == CallId::cuInit) init_status = call.status;

    // A first attempt that cuguard repeated is recorded one level down, but it is the program's call all the same.
    const bool is_programs_own = call.depth == 0 || call.is(Call::retried);
    if (is_programs_own && starts_new_work(call.info())) recover_pools();
    if (is_failure(call)) {
        if (is_programs_own) {
            add(call, ledger);
        } else {
            add_inner(call);
        }
    } else if (call.status == 0 && is_programs_own) {
        if (shows_health(call.info())) recover(call);
        if (call.info().effect == Effect::create) threads[call.place.thread].last = call;
    }
}

/// CUDA's own status says more than that of a library which only passes the failure on.
void Failures::add_inner(const Call& call) {
    Call& inner = threads[call.place.thread].inner;
    const bool passes_on = call.info().is_library() && inner.end >= call.start;
    if (!passes_on) inner = call;
}

void Failures::add(const Call& call, const Ledger& ledger) {
    const Kind kind = call.is(Call::in_pool) ? Kind::pool : Kind::call;
    Failure* failure = find(kind, call.id, call.status);
    if (failure == nullptr) {
        if (list.size() >= most_kinds) return;
        failure = &list.emplace_back(Failure{.kind = kind, .first = call, .recovered = true});
    }
    const Call previous = std::exchange(threads[call.place.thread].last, call);
    const bool same_failure = previous.is(Call::retried) && previous.id == call.id && previous.end >= call.start;
    // A cascade of failed creates keeps the instance that was explained. For the rest, the last one ends the job.
    if (failure->recovered || call.info().effect != Effect::create) describe(*failure, call, ledger);
    if (!same_failure || failure->count == 0) ++failure->count;
    failure->recovered = false;
    failure->absorbed = false;
    if (kind == Kind::pool) {
        absorb_cause(*failure, previous);
    } else {
        awaiting_recovery_ |= !failure->is_create();
    }
}

/// A pool mostly asks CUDA for more before it refuses. `previous` is the last failure on its thread.
void Failures::absorb_cause(Failure& refusal, const Call& previous) {
    const bool is_cuda_refusal =
        previous.status != 0 && previous.info().effect == Effect::allocate && !previous.is(Call::in_pool);
    if (!is_cuda_refusal || previous.end < refusal.call.start) return;
    // The runtime's call says less than the driver's inside it, unless it was --limit that refused.
    if (refusal.inner.status == 0 || previous.is(Call::refused)) refusal.inner = previous;
    if (Failure* cause = find(Kind::call, previous.id, previous.status)) cause->absorbed = true;
}

void Failures::recover_pools() {
    for (Failure& failure : list) failure.recovered |= failure.kind == Kind::pool;
}

void Failures::apply(const PoolSample& sample) {
    if (!sample.has_recovered) return;
    for (Failure& failure : list) {
        const auto is_this_pools = [&](const PoolAtFailure& then) { return then.refused && then.pool.id == sample.id; };
        failure.recovered |= std::ranges::any_of(failure.pools, is_this_pools);
    }
}

void Failures::recover(const Call& success) {
    const Effect effect = success.info().effect;
    const bool gpu_works = effect == Effect::create || (effect == Effect::allocate && success.bytes() > 0);
    for (Failure& failure : list) {
        const bool same_call = failure.kind != Kind::load && failure.call.id == success.id;
        if (failure.is_create()) {
            // Another handle from a cuDNN that does not support the card is no better than the first.
            failure.recovered |= same_call && !or_blank(failure.evidence.probe).unsupported;
        } else if (failure.kind != Kind::pool) {
            failure.recovered |= gpu_works || (same_call && effect != Effect::allocate);
        }
    }
    if (gpu_works) awaiting_recovery_ = false;
}

void Failures::apply(const Note& note, const Ledger& ledger) {
    if (const auto load = from_note<fact::Load>(note)) {
        apply_load(*load, note);
    } else if (const auto probe = from_note<fact::Probe>(note)) {
        begin_probe(*probe, note, ledger);
    } else if (Evidence::follows_probe(note)) {
        const uint32_t probed = threads[note.thread].probed;
        if (probed >= list.size()) return;
        list[probed].evidence.add(note);
        list[probed].probed_at = note.time;
    }
}

void Failures::apply_load(const fact::Load& load, const Note& note) {
    const std::string_view library = load.library;
    Failure* failure = find_load(library);
    if (!load.error) {
        // Programs try one name after another, so this was a search and no failure.
        if (failure != nullptr) failure->count = 0;
        return;
    }
    const Call attempt{.depth = static_cast<uint8_t>(load.depth.value_or(0)),
                       .stack = load.stack.value_or(0),
                       .place = {.thread = note.thread},
                       .start = note.time,
                       .end = note.time};
    if (failure == nullptr) {
        if (list.size() >= most_kinds) return;
        failure = &list.emplace_back(Failure{.kind = Kind::load, .first = attempt});
    }
    // Of several names that were tried, the first is the most exact, unless a later one was found and is broken.
    const bool found_but_broken = load.error->find("No such file") == std::string_view::npos;
    if (failure->count++ == 0 || failure->recovered || found_but_broken) {
        failure->library = library;
        failure->message = *load.error;
    }
    failure->call = attempt;
    failure->recovered = false;
    awaiting_recovery_ = true;
}

/// A create that succeeded becomes a failure only when a probe names it.
Failure* Failures::suspect(const Call& create) {
    Failure* failure = find(Kind::suspect, create.id, 0);
    if (failure == nullptr) failure = &list.emplace_back(Failure{.kind = Kind::suspect, .first = create});
    ++failure->count;
    failure->recovered = false;
    return failure;
}

void Failures::begin_probe(const fact::Probe& probe, const Note& note, const Ledger& ledger) {
    Thread& thread = threads[note.thread];
    const std::optional<CallId> id = cuguard::find_call(probe.call);
    const int status = probe.status.value_or(0);
    const bool just_happened = id && thread.last.id == *id && thread.last.status == status;

    Failure* failure = nullptr;
    if (!id) {
        failure = find_load(probe.library);
    } else if (status != 0) {
        failure = find(probe.in_pool ? Kind::pool : Kind::call, *id, status);
    } else if (just_happened) {
        failure = suspect(thread.last);
    }
    thread.probed = UINT32_MAX;
    if (failure == nullptr) return;
    thread.probed = static_cast<uint32_t>(failure - list.data());

    // A late probe adds to what is known, and only the card's holders are worth knowing anew.
    if (probe.late) return failure->evidence.forget_holders();
    failure->evidence = {.probe = probe};
    if (just_happened && failure->call.end != thread.last.end) describe(*failure, thread.last, ledger);
}

Failure Failures::unfinished(const Call& started, const Ledger& ledger) {
    Failure failure{.kind = Kind::unfinished, .first = started, .count = 1};
    describe_instance(failure, started, ledger);
    return failure;
}

void Failures::finish_loading(const Ledger& ledger) {
    for (const auto& [id, latest] : latest_pools) check(latest.pool);
    for (const Failure& failure : list) {
        awaiting_recovery_ |= !failure.recovered && !failure.is_create();
        for (const PoolAtFailure& then : failure.pools) check(then.pool);
        const auto stray = [&](const Holding& holding) { return holding.site >= ledger.sites.size(); };
        const bool stray_block = failure.gpu.largest.bytes != 0 && failure.gpu.largest.site >= ledger.sites.size();
        if (stray_block || std::ranges::any_of(failure.holdings, stray)) {
            throw InputError("it is damaged: its checkpoint contradicts itself");
        }
    }
}

}  // namespace cuguard
