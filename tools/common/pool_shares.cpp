#include "tools/common/pool_shares.hpp"

#include <fmt/format.h>

#include "tracer/base/sizes.hpp"

namespace cuguard {
namespace {

using Kind = Part::Kind;

PoolContent content_of(const PoolSummary& pool, uint64_t reserved, Tally TensorSite::* moment) {
    std::vector<std::pair<uint32_t, Tally>> tensors;
    for (const TensorSite& site : pool.sites) {
        if ((site.*moment).count > 0) tensors.emplace_back(site.stack, site.*moment);
    }
    return {pool.kind, reserved, reserved, std::move(tensors)};
}

/// Takes up to `wanted` bytes out of the allocations that `may_take` allows, and returns how much that was.
uint64_t take_blocks(std::vector<Share>& shares, uint64_t wanted, auto may_take) {
    uint64_t taken = 0;
    for (Share& share : shares) {
        if (taken == wanted) break;
        if (share.kind != Kind::allocations || !may_take(share)) continue;
        const uint64_t bytes = std::min(share.tally.bytes, wanted - taken);
        share.tally.bytes -= bytes;
        taken += bytes;
    }
    return taken;
}

/// Moves the pool's blocks out of `shares`, and adds what is in them to `inside`.
void open_pool(const State& state, const PoolContent& pool, std::vector<Share>& shares, std::vector<Share>& inside) {
    const std::string_view framework = name_of(pool.kind);
    const auto is_block = [&](const Share& share) {
        return is_stack_of_pool(state, state.stack(share.stack), pool.kind);
    };
    const uint64_t size = std::min(take_blocks(shares, pool.blocks, is_block), pool.reserved);
    if (!pool.tensors) {
        if (size > 0) inside.push_back({0, Kind::unopened_pool, pool_name(framework), {size, 0}, framework});
        return;
    }

    uint64_t allocated = 0;
    for (Share& share : pool.shares()) {
        allocated = saturating::add(allocated, share.tally.bytes);
        inside.push_back(std::move(share));
    }
    if (size > allocated) {
        inside.push_back({0, Kind::idle, fmt::format("{} idle cache", framework), {size - allocated, 0}, framework});
    } else {
        // The tensors lie somewhere, even if a block's stack does not show whose it is.
        take_blocks(shares, allocated - size, [](const Share&) { return true; });
    }
}

}  // namespace

PoolContent PoolContent::of(const PoolSummary& pool) { return content_of(pool, pool.reserved, &TensorSite::live); }

PoolContent PoolContent::at_peak_of(const PoolSummary& pool) {
    return content_of(pool, pool.reserved_at_peak, &TensorSite::at_peak);
}

PoolContent PoolContent::of(const PoolSample& sample) {
    std::vector<std::pair<uint32_t, Tally>> tensors;
    uint64_t unnamed = sample.allocated;
    for (const auto& [stack, bytes] : sample.lines) {
        tensors.emplace_back(stack, Tally{bytes, 0});
        unnamed = saturating::subtract(unnamed, bytes);
    }
    if (unnamed > 0) tensors.emplace_back(0, Tally{unnamed, 0});
    return {sample.kind, sample.reserved, sample.reserved, std::move(tensors)};
}

std::vector<Share> PoolContent::shares() const {
    std::vector<Share> result;
    if (!tensors) return result;
    const std::string part = fmt::format("{} tensors", name_of(kind));
    for (const auto& [stack, tally] : *tensors) result.push_back({stack, Kind::tensors, part, tally, name_of(kind)});
    return result;
}

std::string pool_name(std::string_view framework) { return fmt::format("{} pool", framework); }

void open_pools(const State& state, std::span<const PoolContent> pools, std::vector<Share>& shares) {
    if (pools.empty()) return;
    // A framework also makes a few small allocations beside its pool, and those are what should be left.
    std::ranges::stable_sort(shares, std::greater{}, [](const Share& share) { return share.tally.bytes; });
    std::vector<Share> inside;
    for (const PoolContent& pool : pools) open_pool(state, pool, shares, inside);

    std::erase_if(shares, [](const Share& share) { return share.kind == Kind::allocations && share.tally.bytes == 0; });
    for (const PoolContent& pool : pools) {
        const std::string name = pool_name(name_of(pool.kind));
        for (Share& share : shares) {
            if (share.part == name) share.part = plain_allocations;
        }
    }
    shares.insert(shares.end(), inside.begin(), inside.end());
}

}  // namespace cuguard
