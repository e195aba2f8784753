// Who holds which memory, folded from calls in the order in which they returned.
#pragma once

#include <tsl/robin_map.h>

#include <map>

#include "tracer/trace/events.hpp"

namespace cuguard {

struct Tally {
    uint64_t bytes = 0;
    uint64_t count = 0;

    void archive(auto& io) { io(bytes, count); }
};

/// Allocations or handles that were made from one stack on one GPU.
struct Site {
    uint32_t stack = 0;
    int device = 0;
    bool handles = false;     ///< if so, `bytes` is their measured cost, which includes what they allocated
    Api owner = Api::driver;  ///< the library whose handles these are, or whose create allocated this; else `driver`
    Tally live;
    Tally before_change;  ///< `live` at the GPU's peak number `peak`
    uint64_t peak = 0;

    bool is_programs_own() const { return !handles && owner == Api::driver; }
    void archive(auto& io) { io(stack, device, handles, owner, live, before_change, peak); }
};

/// One allocation, or one unbroken run of VMM chunks from one site.
struct Block {
    uint64_t bytes = 0;
    uint32_t site = 0;
    uint64_t object = 0;  ///< 0 for a run
    Ticks time = 0;       ///< when it, or its first chunk, was made

    void archive(auto& io) { io(bytes, site, object, time); }
};

struct Gpu {
    uint64_t total = 0;  ///< the card's size, or 0 if it was never seen
    uint64_t live_bytes = 0;
    uint64_t peak_bytes = 0;
    Ticks peak_time = 0;
    uint64_t peaks = 0;  ///< how often the peak has risen
    /// What handles cost beyond the allocations that were seen inside their creates.
    uint64_t hidden_handle_bytes = 0;
    /// In use at the last reading, but neither allocations nor handles: contexts, code, other processes.
    uint64_t remainder = 0;
    uint64_t remainder_at_peak = 0;
    Block largest;
    Block run;
    bool uses_pools = false;  ///< whether any allocation was stream-ordered

    void archive(auto& io) {
        io(total, live_bytes, peak_bytes, peak_time, peaks, hidden_handle_bytes, remainder, remainder_at_peak, largest,
           run, uses_pools);
    }
};

struct Allocation {
    uint64_t bytes = 0;
    Ticks time = 0;
    uint64_t context = 0;  ///< the context whose end frees it, or 0
    uint32_t site = 0;     ///< `uncounted` for host memory and for a peer's
    uint16_t references = 1;
    uint8_t overtaken = 0;  ///< frees of earlier allocations at this address that have yet to return
    CallId call{};

    static constexpr uint32_t uncounted = UINT32_MAX;
    void archive(auto& io) { io(bytes, time, context, site, references, overtaken, call); }
};

struct Handle {
    uint64_t cost = 0;
    uint64_t hidden = 0;  ///< the part of the cost that no visible allocation explains
    uint64_t context = 0;
    uint32_t site = 0;
    CallId call{};

    void archive(auto& io) { io(cost, hidden, context, site, call); }
};

struct Mapping {
    uint64_t bytes = 0;
    uint64_t handle = 0;

    void archive(auto& io) { io(bytes, handle); }
};

class Ledger {
public:
    /// More GPUs than this in one process means a damaged trace.
    static constexpr int most_devices = 1024;

    struct Scatter {
        size_t operator()(uint64_t key) const {
            const unsigned __int128 product = static_cast<unsigned __int128>(key) * 0x9e3779b97f4a7c15;
            return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
        }
    };
    using Allocations = tsl::robin_map<uint64_t, Allocation, Scatter>;

    void apply(const Call& call);
    /// Drops what the device's primary context held.
    void end_primary_context(int device);
    Gpu& gpu(int device);
    /// As Call::device, but a pool that the program made has its own.
    int device_of(const Call& call) const {
        const auto pool = call[Role::pool] != 0 ? pools.find(call[Role::pool]) : pools.end();
        return pool != pools.end() ? pool->second : call.device();
    }

    Tally at_peak(const Site& site) const {
        return site.peak == gpus[site.device].peaks ? site.before_change : site.live;
    }

    /// Throws InputError unless every index is in range, as it must be before a loaded ledger is used.
    void validate();

    // Sums over all GPUs of the device bytes that the process asked for and got.
    uint64_t live_bytes = 0;
    uint64_t peak_bytes = 0;
    uint64_t host_bytes = 0;
    uint64_t host_peak_bytes = 0;

    std::vector<Gpu> gpus;
    std::vector<Site> sites;
    /// By pointer or handle: device pointers, arrays, host pointers and VMM handles.
    std::array<Allocations, 4> allocations;
    std::map<uint64_t, Mapping> mappings;
    std::map<std::pair<Api, uint64_t>, Handle> handles;
    std::map<uint64_t, int> pools;     ///< the device of each pool that the program made
    std::map<uint64_t, int> contexts;  ///< the device of each context other than a primary one
    std::map<int, uint64_t> primary_contexts;
    /// For each thread, the creates that have yet to return, outermost first.
    std::map<uint32_t, std::vector<Call>> open_creates;

    void archive(auto& io) {
        io(live_bytes, peak_bytes, host_bytes, host_peak_bytes, gpus, sites, allocations, mappings, handles, pools,
           contexts, primary_contexts, open_creates, allocated_inside_);
    }

private:
    Allocations& table(Space space);
    uint32_t site_for(const Site& key);
    Site& change(uint32_t site);
    void allocate(const Call& call);
    void free(Space space, uint64_t object, Ticks started);
    void credit(uint64_t object, const Allocation& allocation);
    void unmap(uint64_t address, uint64_t bytes);
    void add_reference(const Call& call);
    void track_create(const Call& call);
    void add_handle(const Call& call);
    void drop_handle(std::pair<Api, uint64_t> key);
    void end_contexts(const auto& ends);
    void take_reading(int device, uint64_t total, uint64_t free);

    tsl::robin_map<uint64_t, uint32_t, Scatter> site_index_;
    std::map<uint32_t, uint64_t> allocated_inside_;  ///< by thread, net, since its outermost create began
};

}  // namespace cuguard
