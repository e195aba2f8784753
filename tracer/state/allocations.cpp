#include "tracer/state/allocations.hpp"

#include <cassert>

namespace cuguard {

const Allocation* Allocations::find(uint64_t object) const {
    const Shard& shard = shards_[shard_index(object)];
    const auto entry = shard.find(object);
    return entry != shard.end() ? &entry->second : nullptr;
}

void Allocations::for_each(const Visitor& visit) const {
    for (const Shard& shard : shards_) {
        for (const auto& [object, allocation] : shard) visit(object, allocation);
    }
}

void Allocations::split() {
    std::vector<Shard> shards(size_t{1} << shard_bits);
    // Shards gain entries at the same rate. Their limits are spread over one doubling, so that they grow in turn.
    for (size_t i = 0; i < shards.size(); ++i) {
        shards[i].max_load_factor(0.35F + 0.35F * static_cast<float>(i) / static_cast<float>(shards.size()));
    }
    for (const auto& entry : shards_.front()) shards[Scatter{}(entry.first) >> (64 - shard_bits)].insert(entry);
    shards_ = std::move(shards);
    shard_mask_ = shards_.size() - 1;
}

void Allocations::begin_snapshot(Visitor take) {
    assert(!snapshot_);
    snapshot_ = std::move(take);
    sweep_ = !sweep_;
    swept_shards_ = 0;
}

bool Allocations::continue_snapshot() {
    constexpr size_t buckets_per_step = 16'384;
    if (!snapshot_) return true;
    for (size_t buckets = 0; buckets < buckets_per_step && swept_shards_ < shards_.size(); ++swept_shards_) {
        Shard& shard = shards_[swept_shards_];
        for (auto entry = shard.begin(); entry != shard.end(); ++entry) give_to_snapshot(entry->first, entry.value());
        buckets += shard.bucket_count();
    }
    if (swept_shards_ < shards_.size()) return false;
    snapshot_ = nullptr;
    return true;
}

}  // namespace cuguard
