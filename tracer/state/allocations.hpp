// The live allocations of one kind, by pointer or handle.
//
// This is the one part of the state that can have millions of entries, and the job's own threads keep it up, so nothing
// here may take time in proportion to its size. Two things would: growing, and saving.
//
// To grow in small steps, a large table is split into shards, which fill up at different times.
//
// To be saved in small steps while it goes on changing, it takes a snapshot lazily. Each entry has a bit that says
// whether the snapshot has it yet. A sweep gives it one shard at a time, and an entry that is about to change or go is
// given first, as it was. New entries count as given.
#pragma once

#include <tsl/robin_map.h>

#include <functional>

#include "tracer/base/scatter.hpp"
#include "tracer/trace/events.hpp"

namespace cuguard {

struct Allocation {
    static constexpr uint32_t uncounted = UINT32_MAX;

    uint64_t bytes = 0;
    Ticks time = 0;
    uint64_t context = 0;  ///< the context whose end frees it, or 0
    uint32_t site = 0;     ///< `uncounted` for host memory and for a peer's
    uint16_t references = 1;
    CallId call{};
    bool sweep = false;  ///< the table's own
};

class Allocations {
public:
    using Visitor = std::function<void(uint64_t object, const Allocation&)>;

    size_t size() const { return size_; }
    /// Null if there is none.
    const Allocation* find(uint64_t object) const;
    void for_each(const Visitor& visit) const;

    /// Adds an entry. If there is one already, `displace(old)` is called before it is replaced.
    void put(uint64_t object, Allocation fresh, auto displace) {
        if (size_ == most_unsplit && shards_.size() == 1 && !snapshot_) [[unlikely]] {
            split();
        }
        fresh.sweep = sweep_;
        const auto [entry, added] = shard_of(object).try_emplace(object, fresh);
        if (added) [[likely]] {
            ++size_;
            return;
        }
        give_to_snapshot(object, entry.value());
        displace(entry->second);
        entry.value() = fresh;
    }
    void put(uint64_t object, const Allocation& fresh) {
        put(object, fresh, [](const Allocation&) {});
    }

    /// Calls `change` on an entry, and removes it if that returns true. Returns whether there was one.
    bool change(uint64_t object, auto change) {
        Shard& shard = shard_of(object);
        const auto entry = shard.find(object);
        if (entry == shard.end()) return false;
        give_to_snapshot(object, entry.value());
        if (!change(entry.value())) return true;
        --size_;
        erase_at(shard, entry);
        return true;
    }

    /// From now until continue_snapshot() says that it is whole, `take` is given each entry that there is now, once.
    void begin_snapshot(Visitor take);
    /// Does a little of the work, and returns whether the snapshot is whole.
    bool continue_snapshot();

private:
    using Shard = tsl::robin_map<uint64_t, Allocation, Scatter>;

    static constexpr size_t most_unsplit = 12'000;
    static constexpr int shard_bits = 8;

    size_t shard_index(uint64_t object) const { return Scatter{}(object) >> (64 - shard_bits) & shard_mask_; }
    Shard& shard_of(uint64_t object) { return shards_[shard_index(object)]; }
    void split();
    void give_to_snapshot(uint64_t object, Allocation& allocation) {
        if (allocation.sweep == sweep_) [[likely]] {
            return;
        }
        allocation.sweep = sweep_;
        snapshot_(object, allocation);
    }

    std::vector<Shard> shards_{1};
    size_t shard_mask_ = 0;
    size_t size_ = 0;

    Visitor snapshot_;
    bool sweep_ = false;  ///< an entry whose bit differs has yet to be given
    size_t swept_shards_ = 0;
};

}  // namespace cuguard
