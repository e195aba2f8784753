#include "tools/common/breakdown.hpp"

#include "tools/common/pool_shares.hpp"
#include "tracer/base/sizes.hpp"
#include "tracer/base/text.hpp"
#include "tracer/diagnosis/shortage.hpp"
#include "tracer/diagnosis/thresholds.hpp"

namespace cuguard {
namespace {

using Kind = Part::Kind;

/// A handle's cost includes the allocations inside its create, so only what those exceed it by is counted again.
std::vector<Share> shares_of(const State& state, std::span<const Holding> holdings) {
    std::array<uint64_t, api_count> covered{};
    for (const Holding& holding : holdings) {
        const Site& site = state.ledger.sites[holding.site];
        if (site.handles) covered[static_cast<size_t>(site.owner)] += holding.tally.bytes;
    }
    std::vector<Share> shares;
    for (auto [index, tally] : holdings) {
        const Site& site = state.ledger.sites[index];
        if (site.is_programs_own()) {
            const Framework* framework = framework_of(state, state.stack(site.stack));
            const std::string name = framework != nullptr ? pool_name(framework->name) : std::string(plain_allocations);
            shares.push_back({site.stack, Kind::allocations, name, tally});
            continue;
        }
        if (!site.handles) {
            uint64_t& left = covered[static_cast<size_t>(site.owner)];
            const uint64_t overlap = std::min(left, tally.bytes);
            left -= overlap;
            tally = {tally.bytes - overlap, 0};
            if (tally.bytes == 0) continue;
        }
        shares.push_back({site.stack, Kind::handles, fmt::format("{} handles", display_name(site.owner)), tally});
    }
    return shares;
}

Breakdown own_parts(const State& state, int device, uint64_t total, std::span<const Holding> holdings,
                    std::span<const PoolContent> pools) {
    Breakdown result{.device = device, .total = total, .shares = shares_of(state, holdings)};
    open_pools(state, pools, result.shares);
    std::vector<Part>& parts = result.parts;
    for (const Share& share : result.shares) {
        auto part = std::ranges::find(parts, share.part, &Part::name);
        if (part == parts.end()) part = parts.insert(part, {share.kind, share.part, 0, share.framework});
        part->bytes = static_cast<int64_t>(part->bytes + share.tally.bytes);
        result.held += share.tally.bytes;
    }
    std::ranges::stable_sort(parts, {}, [](const Part& part) { return std::pair(part.kind, ~part.bytes); });
    return result;
}

std::vector<Holding> holdings_on(const State& state, int device, auto tally_of) {
    std::vector<Holding> holdings;
    for (uint32_t index = 0; const Site& site : state.ledger.sites) {
        if (site.device == device && tally_of(site).count > 0) holdings.push_back({index, tally_of(site)});
        ++index;
    }
    return holdings;
}

std::vector<Holding> holdings_at_peak(const State& state, int device) {
    return holdings_on(state, device, [&](const Site& site) { return state.ledger.at_peak(site); });
}

/// The pools on a GPU as the board has them.
std::vector<PoolContent> pools_at_end(const State& state, int device) {
    std::vector<PoolContent> contents;
    for (const PoolSummary& pool : state.pools()) {
        if (pool.device == device) contents.push_back(PoolContent::of(pool));
    }
    return contents;
}

std::vector<PoolContent> pools_at(const State& state, const Failure& failure) {
    // The process died there, and left the board as it was.
    if (failure.kind == Failure::Kind::unfinished) return pools_at_end(state, failure.call.device());
    std::vector<PoolContent> contents;
    contents.reserve(failure.pools.size());
    for (const PoolAtFailure& then : failure.pools) contents.push_back(PoolContent::of(then.pool));
    return contents;
}

/// For a moment at which only the pool's blocks are known.
PoolContent unopened(const PoolSummary& pool) { return {pool.kind, pool.peak_reserved, pool.peak_reserved, {}}; }

/// Adds the parts that make `breakdown` up to `used`. With NVML's figures for this process and for the others, the
/// two can be told apart.
void add_rest(Breakdown& breakdown, uint64_t used, bool pools, std::optional<std::pair<uint64_t, uint64_t>> nvml = {}) {
    breakdown.used = used;
    uint64_t rest = used - std::min(used, breakdown.held);
    const auto take = [&](Kind kind, std::string name, uint64_t bytes) {
        bytes = std::min(bytes, rest);
        rest -= bytes;
        if (bytes > 0) breakdown.parts.push_back({kind, std::move(name), static_cast<int64_t>(bytes)});
    };
    // What a stream-ordered pool keeps after a free is on the card, but in no allocation.
    const std::string context = pools ? "Context, idle pool memory" : "Context";
    if (used < breakdown.held) {
        breakdown.parts.push_back(
            {Kind::unexplained, "Asked for, but not on the card", static_cast<int64_t>(used - breakdown.held)});
    } else if (nvml) {
        take(Kind::context, context + " and code", nvml->first - std::min(nvml->first, breakdown.held));
        take(Kind::others, "Other processes", nvml->second);
        take(Kind::unexplained, "Unexplained", rest);
    } else {
        take(Kind::context_and_others, context + " and other processes", rest);
    }
}

/// What NVML counted for this process, and for all others.
std::optional<std::pair<uint64_t, uint64_t>> nvml_figures(const Case& problem, const Shortage& card) {
    const fact::Nvml& nvml = problem.nvml();
    const uint64_t drift = nvml.free.value_or(0) - *card.free;
    if (!card.neighbours.bytes || std::min(drift, -drift) > threshold::most_drift) return std::nullopt;
    if (card.neighbours.own_bytes) return {{*card.neighbours.own_bytes, *card.neighbours.bytes}};
    if (nvml.no_context) return {{0, *card.neighbours.bytes}};
    return std::nullopt;
}

std::optional<Breakdown> at_failure(const State& state, const Failure& failure) {
    const int device = failure.call.device();
    if (failure.kind == Failure::Kind::load || device == no_device) return std::nullopt;
    const FrameNamer no_namer;
    const Case problem{state, failure, no_namer};
    const Shortage card(problem);
    Breakdown result = own_parts(state, device, card.total != 0 ? card.total : failure.gpu.total, failure.holdings,
                                 pools_at(state, failure));
    const Memory& memory = failure.call.memory;
    const uint64_t free =
        card.free.value_or(memory.free_after != Memory::unknown ? memory.free_after : memory.free_before);
    if (free <= result.total) {
        add_rest(result, result.total - free, failure.gpu.uses_pools,
                 card.free ? nvml_figures(problem, card) : std::nullopt);
    }
    if (result.parts.empty()) return std::nullopt;
    return result;
}

/// `remainder` is the ledger's of that moment. A context costs something, so 0 means that nothing had been measured.
void add_remainder(Breakdown& breakdown, const Gpu& gpu, uint64_t remainder) {
    if (remainder == 0) remainder = gpu.remainder;
    if (remainder == 0) return;
    add_rest(breakdown, std::min(saturating::add(breakdown.held, remainder), gpu.total), gpu.uses_pools);
}

/// When the process had most from CUDA.
Breakdown at_peak_of_allocations(const State& state, int device, std::span<const PoolSummary> pools) {
    std::vector<PoolContent> contents;
    for (const PoolSummary& pool : pools) {
        if (pool.device == device) contents.push_back(unopened(pool));
    }
    const Gpu& gpu = state.ledger.gpu_or_blank(device);
    Breakdown result = own_parts(state, device, gpu.total, holdings_at_peak(state, device), contents);
    add_remainder(result, gpu, gpu.remainder_at_peak);
    return result;
}

Breakdown at_peak_of_tensors(const State& state, const PoolSummary& fullest, const CardAtPeak& card) {
    std::vector<PoolContent> contents{PoolContent::at_peak_of(fullest)};
    for (const PoolSample& sample : card.samples) {
        if (sample.id != fullest.id) contents.push_back(PoolContent::of(sample));
    }
    const Gpu& gpu = state.ledger.gpu_or_blank(fullest.device);
    Breakdown result = own_parts(state, fullest.device, gpu.total, card.holdings, contents);
    add_remainder(result, gpu, card.remainder);
    return result;
}

/// Where the calls of that moment were dropped, the rest of the card is taken from the peak of the allocations.
Breakdown near_peak_of_tensors(const State& state, const PoolSummary& fullest, std::span<const PoolSummary> pools) {
    std::vector<PoolContent> contents{PoolContent::at_peak_of(fullest)};
    contents.front().blocks = fullest.peak_reserved;
    for (const PoolSummary& pool : pools) {
        if (pool.device == fullest.device && pool.id != fullest.id) contents.push_back(unopened(pool));
    }
    const Gpu& gpu = state.ledger.gpu_or_blank(fullest.device);
    Breakdown result = own_parts(state, fullest.device, gpu.total, holdings_at_peak(state, fullest.device), contents);
    add_remainder(result, gpu, gpu.remainder_at_peak);
    return result;
}

/// What the program itself has put on the card, as opposed to caches and libraries.
uint64_t in_use(const Breakdown& breakdown) {
    uint64_t bytes = 0;
    for (const Part& part : breakdown.parts) {
        if (part.kind == Kind::tensors || part.kind == Kind::allocations) bytes += part.bytes;
    }
    return bytes;
}

}  // namespace

std::string_view Part::kind_name() const {
    switch (kind) {
        case Kind::tensors: return "tensors";
        case Kind::idle: return "idle";
        case Kind::unopened_pool:
        case Kind::allocations: return "allocations";
        case Kind::handles: return "handles";
        case Kind::context: return "context";
        case Kind::others: return "others";
        case Kind::context_and_others: return "context-and-others";
        case Kind::unexplained: break;
    }
    return "unexplained";
}

Breakdown at_peak(const Trace& trace, int device) {
    const State& state = trace.state;
    const std::vector<PoolSummary> pools = state.pools();
    Breakdown of_allocations = at_peak_of_allocations(state, device, pools);
    const PoolSummary* fullest = fullest_pool(pools, device);
    if (fullest == nullptr) return of_allocations;

    const auto card = trace.pool_history.peaks.find(device);
    Breakdown of_tensors = card != trace.pool_history.peaks.end() ? at_peak_of_tensors(state, *fullest, card->second)
                                                                  : near_peak_of_tensors(state, *fullest, pools);
    // A job may keep a few tensors in one framework, and do its work in another whose pool cannot be seen.
    if (in_use(of_allocations) > in_use(of_tensors)) return of_allocations;
    return of_tensors;
}

Breakdown at_end(const State& state, int device) {
    const Gpu& gpu = state.ledger.gpu_or_blank(device);
    const std::vector<PoolContent> pools = pools_at_end(state, device);
    const std::vector<Holding> holdings = holdings_on(state, device, [](const Site& site) { return site.live; });
    Breakdown result = own_parts(state, device, gpu.total, holdings, pools);
    if (!pools.empty() && state.process.header.ending != format::Ending::exited) add_remainder(result, gpu, 0);
    return result;
}

std::optional<Breakdown> at_failure(const State& state, const Verdict& verdict) {
    if (verdict.failure < state.failures.list.size()) return at_failure(state, state.failures.list[verdict.failure]);
    for (const auto& [thread, creates] : state.ledger.open_creates) {
        if (creates.front().stack == verdict.stack)
            return at_failure(state, Failures::unfinished(creates.front(), state.ledger));
    }
    return std::nullopt;
}

std::vector<CallSite> call_sites(std::span<const Share> shares, Places& places) {
    struct Merged {
        CallSite site;
        uint64_t largest_share = 0;
    };
    std::map<std::tuple<std::string_view, std::string_view, std::string_view>, Merged> merged;
    for (const Share& share : shares) {
        if (!share.has_holder()) continue;
        const Places::Line& line = places.line_of(share.stack);
        auto& [site, largest_share] = merged[{line.where, line.file, share.part}];
        if (share.tally.bytes >= largest_share) {
            site = {line.where, share.kind, share.part, site.tally, share.stack, line.file, share.framework};
            largest_share = share.tally.bytes;
        }
        site.tally = {site.tally.bytes + share.tally.bytes, site.tally.count + share.tally.count};
    }
    std::vector<CallSite> sites;
    sites.reserve(merged.size());
    for (auto& [key, entry] : merged) sites.push_back(std::move(entry.site));
    std::ranges::stable_sort(sites, std::greater{}, [](const CallSite& site) { return site.tally.bytes; });
    return sites;
}

std::vector<int> devices_of(const State& state) {
    std::vector<int> devices;
    for (int device = 0; const Gpu& gpu : state.ledger.gpus) {
        if (gpu.total != 0 || gpu.peak_bytes != 0) devices.push_back(device);
        ++device;
    }
    return devices;
}

std::string device_name(const State& state, int device) {
    const auto note = state.devices.find(device);
    return note != state.devices.end() ? printable(note->second.name) : "";
}

}  // namespace cuguard
