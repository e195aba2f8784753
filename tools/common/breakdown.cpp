#include "tools/common/breakdown.hpp"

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
            const std::string name = framework != nullptr ? fmt::format("{} pool", framework->name) : "Allocations";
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

Breakdown own_parts(const State& state, int device, uint64_t total, std::span<const Holding> holdings) {
    Breakdown result{.device = device, .total = total, .shares = shares_of(state, holdings)};
    std::vector<Part>& parts = result.parts;
    for (const Share& share : result.shares) {
        auto part = std::ranges::find(parts, share.part, &Part::name);
        if (part == parts.end()) part = parts.insert(part, {share.kind, share.part});
        part->bytes = static_cast<int64_t>(part->bytes + share.tally.bytes);
        result.held += share.tally.bytes;
    }
    std::ranges::stable_sort(parts, {}, [](const Part& part) { return std::pair(part.kind, ~part.bytes); });
    return result;
}

Breakdown own_parts(const State& state, int device, auto tally_of) {
    std::vector<Holding> holdings;
    for (uint32_t index = 0; const Site& site : state.ledger.sites) {
        if (site.device == device && tally_of(site).count > 0) holdings.push_back({index, tally_of(site)});
        ++index;
    }
    return own_parts(state, device, state.ledger.gpus[device].total, holdings);
}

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
    Breakdown result = own_parts(state, device, card.total != 0 ? card.total : failure.gpu.total, failure.holdings);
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

}  // namespace

std::string_view Part::kind_name() const {
    switch (kind) {
        case Kind::allocations: return "allocations";
        case Kind::handles: return "handles";
        case Kind::context: return "context";
        case Kind::others: return "others";
        case Kind::context_and_others: return "context-and-others";
        case Kind::unexplained: break;
    }
    return "unexplained";
}

Breakdown at_peak(const State& state, int device) {
    Breakdown result = own_parts(state, device, [&](const Site& site) { return state.ledger.at_peak(site); });
    // A context costs something, so a remainder of 0 means that nothing was measured.
    const Gpu& gpu = state.ledger.gpus[device];
    const uint64_t rest = gpu.remainder_at_peak != 0 ? gpu.remainder_at_peak : gpu.remainder;
    if (rest != 0) add_rest(result, std::min(result.held + rest, gpu.total), gpu.uses_pools);
    return result;
}

Breakdown at_end(const State& state, int device) {
    return own_parts(state, device, [](const Site& site) { return site.live; });
}

std::optional<Breakdown> at_failure(const State& state, const Verdict& verdict) {
    if (verdict.failure < state.failures.list.size()) return at_failure(state, state.failures.list[verdict.failure]);
    for (const auto& [thread, creates] : state.ledger.open_creates) {
        if (creates.front().stack == verdict.stack)
            return at_failure(state, Failures::unfinished(creates.front(), state.ledger));
    }
    return std::nullopt;
}

std::vector<CallSite> call_sites(const State& state, const Breakdown& breakdown, const FrameNamer& namer) {
    std::map<std::pair<std::string, std::string_view>, CallSite> merged;
    for (const Share& share : breakdown.shares) {
        const std::string origin = printable(origin_of(state, state.stack(share.stack), namer));
        CallSite& site = merged[{origin, share.part}];
        site = {origin.empty() ? "(no stack)" : origin,
                share.kind,
                share.part,
                {site.tally.bytes + share.tally.bytes, site.tally.count + share.tally.count}};
    }
    std::vector<CallSite> sites;
    sites.reserve(merged.size());
    for (auto& [key, site] : merged) sites.push_back(std::move(site));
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
