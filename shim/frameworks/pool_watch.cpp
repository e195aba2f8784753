#include "shim/frameworks/pool_watch.hpp"

#include "shim/frameworks/pool_hooks.hpp"
#include "shim/record/recording.hpp"
#include "shim/record/stacks/python.hpp"
#include "tracer/base/sizes.hpp"
#include "tracer/calls/status.hpp"
#include "tracer/diagnosis/thresholds.hpp"

namespace cuguard::shim {
namespace {

// The timeline starts with four samples a second, and thins as the run gets longer: an hour has about 400. A peak that
// is a sixteenth above the last one sampled gets one too.
constexpr Ticks samples_per_second = 4;
constexpr Ticks samples_per_age = 64;
constexpr uint64_t notable_fraction = 16;

/// Reading the clock would be a tenth of a small tensor's cost.
constexpr uint64_t grants_per_clock_reading = 16;

/// Code that is compiled again and again has ever new digests.
constexpr size_t most_origins = 100'000;

/// The statement that this thread last asked for a tensor in.
CUGUARD_THREAD_LOCAL uint64_t last_statement = 0;

bool differs_notably(uint64_t bytes, uint64_t earlier) {
    return std::max(bytes, earlier) - std::min(bytes, earlier) > std::max(earlier / notable_fraction, MiB);
}

/// Without Python frames, a loop over layers cannot be told from a loop over batches, so there are no steps.
TensorOrigin native_origin(Recorder& recorder) {
    const uint32_t stack = take_stack(recorder);
    return {.stack = stack, .line = stack};
}

}  // namespace

PoolWatch::PoolWatch(Store& store, Tensors detail)
    : records_each_tensor_(detail == Tensors::all),
      second_(static_cast<Ticks>(1e9 / store.clock().tick_ns())),
      board_(store) {}

PoolWatch::Pool* PoolWatch::find(const PoolKey& key) const {
    for (const std::unique_ptr<Pool>& pool : pools_) {
        if (pool->key.allocator != key.allocator) continue;
        if (key.allocator != nullptr || pool->key.device == key.device) return pool.get();
    }
    return nullptr;
}

PoolWatch::Pool* PoolWatch::find_or_add(Recorder& recorder, const PoolKey& key) {
    if (Pool* known = find(key)) [[likely]] {
        return known;
    }
    if (key.device == no_device || pools_.size() == most_pools) return nullptr;
    const auto id = static_cast<uint32_t>(pools_.size());
    Pool& pool = *pools_.emplace_back(std::make_unique<Pool>(key, TensorBook(board_, id, key.kind, key.device)));
    record_sample(recorder, pool, recorder.clock.now());
    return &pool;
}

bool PoolWatch::knows(const PoolKey& key) {
    const Lock held = lock();
    return held && find(key) != nullptr;
}

/// Empty if the thread has no Python frames. It lets go of the lock while it describes a new stack, and may then have
/// lost it.
std::optional<TensorOrigin> PoolWatch::python_origin(Recorder& recorder, Lock& held) {
    uint64_t digest = 0;
    if (recorder.settings.python_stacks) digest_python_stack(digest);
    if (digest == 0) return std::nullopt;
    if (const auto known = origins_.find(digest); known != origins_.end()) [[likely]] {
        return known->second;
    }

    held.unlock();
    TensorOrigin origin;
    aside([&] {
        DescribedStack described;
        described.stack.id = take_python_stack(recorder, digest, described);
        origin = tensor_origin_of(described.stack);
    });
    if (!held.try_lock()) return std::nullopt;
    if (origins_.size() == most_origins) origins_.clear();
    return origins_[digest] = origin;
}

void PoolWatch::note_caller(Recorder& recorder, PoolKind kind) {
    Lock held = lock();
    const std::optional<TensorOrigin> origin = held ? python_origin(recorder, held) : std::nullopt;
    if (origin) callers_[static_cast<size_t>(kind)] = {*origin, true};
}

/// Returns the request's site, unless the lock was lost.
std::optional<uint32_t> PoolWatch::count_request(Recorder& recorder, Lock& held, Pool& pool,
                                                 const TensorRequest& request) {
    std::optional<Caller>& caller = callers_[static_cast<size_t>(pool.key.kind)];
    std::optional<TensorOrigin> own;
    if (!request.is_for_caller || !caller) own = python_origin(recorder, held);
    if (!held) return std::nullopt;

    if (!own && caller) {
        const uint32_t site = pool.book.site_of(caller->origin);
        pool.book.request(site, request.bytes, std::exchange(caller->is_new, false));
        return site;
    }
    if (!own) {
        held.unlock();
        own = native_origin(recorder);
        if (!held.try_lock()) return std::nullopt;
    }
    const uint32_t site = pool.book.site_of(*own);
    const bool comes_from_elsewhere = std::exchange(last_statement, own->statement) != own->statement;
    const auto layer = [&] { return own->layer_frame ? first_argument_in_python_frame(*own->layer_frame) : 0; };
    const bool may_begin_step = own->statement != 0 && (comes_from_elsewhere || own->marks_steps);
    pool.book.request(site, request.bytes, may_begin_step && pool.book.starts_anew(site, comes_from_elsewhere, layer));
    return site;
}

void PoolWatch::granted(Recorder& recorder, const TensorRequest& request, uint64_t address) {
    Lock held = lock();
    Pool* pool = held ? find_or_add(recorder, request.pool) : nullptr;
    const std::optional<uint32_t> site = pool != nullptr ? count_request(recorder, held, *pool, request) : std::nullopt;
    if (!site) return;

    const uint64_t reserved = request.reserved.value_or(pool->book.totals().reserved);
    const bool is_clock_due = pool->book.totals().grants % grants_per_clock_reading == 0;
    if (is_clock_due || needs_time(request.bytes) || reserved != pool->book.totals().reserved) {
        pool->last_grant = recorder.clock.now();
    }
    const Ticks now = pool->last_grant;
    pool->book.grant(address, *site, request.bytes, reserved, now);
    if (pool->until_recovery) pool->until_recovery = saturating::subtract(*pool->until_recovery, request.bytes);
    if (records_each_tensor_) {
        const auto bytes = static_cast<int64_t>(request.bytes);
        recorder.lane.append({pool->book.id(), address, bytes, pool->book.stack_of(*site)}, now);
    }
    keep_up(recorder, *pool, now);
}

void PoolWatch::released(Recorder& recorder, const PoolKey& key, uint64_t address) {
    const Lock held = lock();
    Pool* pool = held ? find(key) : nullptr;
    const std::optional<TensorBook::Tensor> tensor = pool != nullptr ? pool->book.release(address) : std::nullopt;
    if (!tensor || !needs_time(tensor->bytes)) return;

    const Ticks now = recorder.clock.now();
    if (records_each_tensor_) {
        const auto bytes = static_cast<int64_t>(tensor->bytes);
        recorder.lane.append({pool->book.id(), address, -bytes, pool->book.stack_of(tensor->site)}, now);
    }
    keep_up(recorder, *pool, now);
}

/// Writes whatever has become due.
void PoolWatch::keep_up(Recorder& recorder, Pool& pool, Ticks now) {
    const uint64_t allocated = pool.book.totals().allocated;
    const bool is_notable_peak = allocated > pool.sampled_peak && differs_notably(allocated, pool.sampled_peak);
    if (now >= pool.next_sample || is_notable_peak || pool.until_recovery == 0U) [[unlikely]] {
        record_sample(recorder, pool, now);
    }
    // The job may now fall idle and be killed, so no large change is left for later.
    if (board_.needs_saving() && (now >= next_save_ || differs_notably(allocated, pool.saved_bytes))) [[unlikely]] {
        board_.save();
        pool.saved_bytes = allocated;
        next_save_ = now + second_ / samples_per_second;
    }
}

void PoolWatch::record_sample(Recorder& recorder, Pool& pool, Ticks now) {
    PoolSample sample = pool.book.take_sample();
    sample.has_recovered = pool.until_recovery == 0U;
    if (sample.has_recovered) pool.until_recovery.reset();
    pool.sampled_peak = std::max(pool.sampled_peak, sample.allocated);
    pool.next_sample = now + std::max(second_ / samples_per_second, now / samples_per_age);
    recorder.lane.append(sample, now);
}

void PoolWatch::record_snapshot(Recorder& recorder, Pool& pool, std::optional<uint32_t> refused_site) {
    PoolSnapshot snapshot = pool.book.snapshot();
    const Ticks now = recorder.clock.now();
    snapshot.valid_until = now + 2 * second_;
    snapshot.refuses = refused_site.has_value();
    if (refused_site) snapshot.surge = pool.book.surge_at(*refused_site);
    const std::optional<Caller>& caller = callers_[static_cast<size_t>(pool.key.kind)];
    if (caller && (pool.key.kind != PoolKind::pytorch || is_in_backward_pass())) snapshot.caller = caller->origin.stack;
    recorder.lane.append(snapshot, now);
    pool.changes_at_snapshot = pool.book.changes();
    pool.snapshot_valid_until = snapshot.valid_until;
}

void PoolWatch::refused(Recorder& recorder, const TensorRequest& request) {
    Lock held = lock();
    Pool* pool = held ? find_or_add(recorder, request.pool) : nullptr;
    const std::optional<uint32_t> site = pool != nullptr ? count_request(recorder, held, *pool, request) : std::nullopt;
    if (!site) return;

    if (request.reserved) pool->book.set_reserved(*request.reserved);
    record_sample(recorder, *pool, recorder.clock.now());
    pool->until_recovery = std::max(threshold::recovery_share.of(pool->book.totals().allocated), MiB);
    for (const std::unique_ptr<Pool>& each : pools_) {
        if (each->key.device == pool->key.device)
            record_snapshot(recorder, *each, each.get() == pool ? site : std::nullopt);
    }
    board_.save();

    // Whatever CUDA has refused this thread since the pool's last tensor was for this one.
    Invocation refusal{.call = {.id = CallId::cudaMalloc,
                                .flags = Call::in_pool,
                                .status = cuda_status::out_of_memory,
                                .stack = pool->book.stack_of(*site),
                                .place = {.device = pool->key.device},
                                .start = pool->last_grant}};
    refusal.call.values[refusal.call.info().index(Role::bytes)] = request.bytes;
    held.unlock();
    after_call(refusal);
}

void PoolWatch::before_record(Recorder& recorder, Invocation& invocation) {
    const Call& call = invocation.call;
    if (call.depth != 0 || !is_failure(call) || call.is(Call::in_pool)) return;
    const Lock held = lock();
    if (!held) return;
    for (const std::unique_ptr<Pool>& pool : pools_) {
        // A program may be refused thousands of times a second.
        const bool is_known =
            pool->book.changes() == pool->changes_at_snapshot && call.end < pool->snapshot_valid_until;
        if (pool->key.device == call.device() && !is_known) record_snapshot(recorder, *pool, std::nullopt);
    }
}

/// What an allocator asks of CUDA while it serves a request is a region of its pool.
void PoolWatch::after_record(Recorder& recorder, const Invocation& invocation) {
    const Call& call = invocation.call;
    const Thread::Serving& serving = this_thread.serving;
    const Effect effect = call.info().effect;
    if (serving.allocator == nullptr || call.depth != 0 || (effect != Effect::allocate && effect != Effect::free))
        return;

    const Lock held = lock();
    const int device = effect == Effect::allocate ? call.device() : no_device;
    Pool* pool = held ? find_or_add(recorder, {serving.kind, device, serving.allocator}) : nullptr;
    if (pool == nullptr || call.status != 0) return;
    if (effect == Effect::allocate) {
        pool->regions[call[Role::object]] = call.bytes();
    } else {
        pool->regions.erase(call[Role::object]);
    }
    uint64_t reserved = 0;
    for (const auto& [object, bytes] : pool->regions) reserved += bytes;
    pool->book.set_reserved(reserved);
}

void PoolWatch::save() {
    if (const Lock held = lock()) board_.save();
}

}  // namespace cuguard::shim
