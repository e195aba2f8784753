#include "tools/replay/levels.hpp"

#include "tools/replay/cuda.hpp"
#include "tracer/base/sizes.hpp"
#include "tracer/diagnosis/thresholds.hpp"

namespace cuguard::replaying {
namespace {

constexpr uint64_t alignment = 512;

/// What the card itself had free just before the call.
uint64_t reading_before(const Call& call) {
    if (call.info().effect == Effect::create) return call.memory.free_before;
    if (call.info().effect == Effect::query && call.memory.total == 0)
        return call.info().has(Role::free) && (call[Role::free] | call[Role::total]) != 0 ? call[Role::free]
                                                                                          : Memory::unknown;
    return call.status != 0 || call.info().effect == Effect::query ? call.memory.free_after : Memory::unknown;
}

}  // namespace

void Levels::connect() {
    if (level_ != nullptr) return;
    level_ = reinterpret_cast<decltype(level_)>(find_function(Api::driver, "cuguard_sim_level"));
    set_drift_ = reinterpret_cast<decltype(set_drift_)>(find_function(Api::driver, "cuguard_sim_set_drift"));
}

void Levels::settle(uint64_t step, int gpu, uint64_t free, bool at_least) {
    connect();
    const auto wanted = static_cast<int64_t>(std::min(free, largest_size));
    sim::Level level = level_(gpu);
    if (level.free < wanted) {
        conductor_.send(Request{.kind = Request::Kind::room,
                                .time = time_,
                                .gpu = gpu,
                                .bytes = uint64_t(wanted - level.free),
                                .needed = at_least});
        conductor_.receive<Grant>();
        level = level_(gpu);
    }
    // The first reading is kept in any case, since it shows what others held.
    if (at_least ? level.free >= wanted : level.free == wanted && !found_.empty()) return;
    found_.push_back({step, gpu, level.drift + level.free - wanted});
    set_drift_(gpu, found_.back().bytes);
}

void Levels::prepare(uint64_t step, const Call& recorded, int gpu, bool has_context, bool is_new) {
    for (; applied_ < part_.drift.size() && part_.drift[applied_].step <= step; ++applied_) {
        connect();
        set_drift_(part_.drift[applied_].gpu, part_.drift[applied_].bytes);
    }
    if (!part_.calibrates) return;
    const CallInfo& row = recorded.info();
    const bool takes_bytes = row.effect == Effect::allocate && row.space != Space::managed;
    const uint64_t bytes = takes_bytes ? std::min(recorded.bytes(), largest_size) : 0;
    uint64_t free = has_context || recorded.status != 0 ? reading_before(recorded) : Memory::unknown;
    if (free != Memory::unknown) {
        if (recorded.status != 0 && !recorded.is(Call::refused) && free >= bytes && bytes > 0 &&
            free - bytes < threshold::fragmentation)
            free = bytes - 1;
        settle(step, gpu, free, false);
    } else if (recorded.status != 0 && (!has_context || row.makes_context()) && !recorded.is(Call::refused)) {
        // There was no room for a context, and so none to ask how much there was.
        settle(step, gpu, 0, false);
    } else if (recorded.status == 0 && takes_bytes && row.space != Space::pooled) {
        settle(step, gpu, saturating::round_up(bytes, alignment), true);
    } else if (recorded.status == 0 && row.makes_context() && is_new) {
        settle(step, gpu, part_.context_cost, true);
    }
}

}  // namespace cuguard::replaying
