#include "shim/prevention/reclaim.hpp"

#include <fmt/format.h>

#include "shim/frameworks/pytorch.hpp"
#include "shim/record/recorder.hpp"
#include "tracer/state/follower.hpp"

namespace cuguard::shim {
namespace {

/// Where on one GPU there might be something idle.
struct Candidates {
    bool has_allocations = false;
    bool uses_pools = false;
    std::vector<uint64_t> pools;  ///< those that the program made
};

Candidates candidates_on(const Ledger& ledger, int device) {
    const Gpu& gpu = ledger.gpu_or_blank(device);
    Candidates found{.has_allocations = gpu.live_bytes > 0, .uses_pools = gpu.uses_pools};
    for (const auto& [pool, on] : ledger.pools) {
        if (on == device) found.pools.push_back(pool);
    }
    return found;
}

}  // namespace

std::vector<std::string> reclaim(Recorder& recorder, const Invocation& invocation) {
    const Call& call = invocation.call;
    const int device = call.device();
    const Driver* cuda = driver();
    uint64_t free = 0;
    uint64_t total = 0;
    if (cuda == nullptr || device != call.place.device || cuda->read_memory(free, total) != 0) return {};
    const Candidates candidates =
        recorder.model().ask([&](const State& state) { return candidates_on(state.ledger, device); });

    std::vector<std::string> done;
    const auto credit = [&](std::string_view action) {
        const uint64_t before = std::exchange(free, free_memory().value_or(free));
        if (free <= before) return;
        done.push_back(fmt::format("{}, which freed {}", action, format_size(free - before)));
        recorder.intervene("reclaim", done.back());
    };

    const RelaxedCapture relaxed(*cuda);
    // A context may be made under the allocator's own lock, so only a create can call into a framework.
    const bool for_create = call.info().effect == Effect::create || invocation.outer.in_create;
    const uint64_t card_as_told = std::min(total, recorder.settings.limit.value_or(Amount{}).of(total));
    if (for_create && candidates.has_allocations && pytorch::empty_cache(device, card_as_told, call.depth)) {
        credit("had PyTorch empty its cache");
    }
    // Asking for the default pool makes it, so that is only done where pools are in use.
    if (candidates.uses_pools) {
        cuda->trim_pools(device, candidates.pools);
        credit("trimmed the stream-ordered pools");
    }
    return done;
}

}  // namespace cuguard::shim
