// Who holds which memory on each GPU and in each context, worked out from calls in the order in which they returned.
#pragma once

#include <bitset>
#include <map>

#include "tracer/state/allocations.hpp"

namespace cuguard {

/// Allocations or handles that were made from one stack on one GPU.
struct Site {
    uint32_t stack = 0;
    int device = 0;
    bool handles = false;     ///< if so, `bytes` is their measured cost, which includes what they allocated
    Api owner = Api::driver;  ///< the library whose handles these are, or whose create allocated this; else `driver`
    Tally live;
    Tally before_change;  ///< `live` at the GPU's peak number `peak`; see Ledger::at_peak
    uint64_t peak = 0;

    bool is_programs_own() const { return !handles && owner == Api::driver; }
};

/// One allocation, or one unbroken run of VMM chunks from one site.
struct Block {
    uint64_t bytes = 0;
    uint32_t site = 0;
    uint64_t object = 0;  ///< 0 for a run
    Ticks time = 0;       ///< when it, or its first chunk, was made

    bool operator==(const Block&) const = default;
};

struct Gpu {
    uint64_t total = 0;  ///< the card's size, or 0 if it was never seen
    uint64_t live_bytes = 0;
    uint64_t own_bytes = 0;  ///< of those, the ones that were not allocated inside a create
    uint64_t peak_bytes = 0;
    Ticks peak_time = 0;
    uint64_t peaks = 0;         ///< how often the peak has risen
    uint64_t handle_bytes = 0;  ///< what the live handles cost
    /// The part of that which is beyond the allocations that were seen inside their creates.
    uint64_t hidden_handle_bytes = 0;
    /// In use at the last reading, but neither allocations nor handles: contexts, code, other processes.
    uint64_t remainder = 0;
    uint64_t remainder_at_peak = 0;
    Block largest;
    Block run;
    bool uses_pools = false;  ///< whether any allocation was stream-ordered
};

/// A GPU and the address of a context on it. An address is used again once its context has ended.
struct ContextKey {
    int device = 0;
    uint64_t address = 0;

    auto operator<=>(const ContextKey&) const = default;
};

struct Context {
    bool is_primary = true;
    /// The libraries that have made a handle here. The first loads the library's code, which stays until the end.
    std::bitset<api_count> started_libraries;
};

struct Handle {
    uint64_t cost = 0;
    uint64_t hidden = 0;  ///< the part of the cost that no visible allocation explains
    uint64_t context = 0;
    uint32_t site = 0;
    CallId call{};
};

struct Mapping {
    uint64_t bytes = 0;
    uint64_t handle = 0;
};

class Ledger {
public:
    /// More GPUs than this in one process means a damaged trace.
    static constexpr int most_devices = 1024;
    /// Stands for a context that the driver could not be asked for.
    static constexpr uint64_t unknown_context = 1;

    /// The tables in `allocations`. Values of different kinds may be equal.
    enum Table : uint8_t { pointers, arrays, host_pointers, vmm_handles, table_count };

    void apply(const Call& call);
    /// Drops what the device's primary context held.
    void end_primary_context(int device);
    /// Adds the GPU if it is new. Throws InputError if there can be no such GPU.
    Gpu& gpu(int device);
    /// A blank one if nothing is known of it.
    const Gpu& gpu_or_blank(int device) const;

    /// As Call::device, but a pool that the program made has its own.
    int device_of(const Call& call) const;
    /// Whether the create's library has yet to make a handle in the create's context.
    bool is_first_handle(const Call& create) const;
    /// What the site held when its GPU was at its peak.
    Tally at_peak(const Site& site) const {
        return site.peak == gpus[site.device].peaks ? site.before_change : site.live;
    }

    /// Works out what a checkpoint leaves out. Throws InputError if the rest contradicts itself.
    void finish_loading();

    // Sums over all GPUs of the device bytes that the process asked for and got.
    uint64_t live_bytes = 0;
    uint64_t peak_bytes = 0;
    uint64_t host_bytes = 0;
    uint64_t host_peak_bytes = 0;

    std::vector<Gpu> gpus;
    std::map<ContextKey, Context> contexts;    ///< those that the program made, and those that have had a handle
    std::map<int, uint64_t> primary_contexts;  ///< each GPU's latest address for it
    std::vector<Site> sites;
    std::array<Allocations, table_count> allocations;
    std::map<uint64_t, Mapping> mappings;
    std::map<std::pair<Api, uint64_t>, Handle> handles;
    std::map<uint64_t, int> pools;  ///< the device of each pool that the program made
    /// The calls that began the stream captures that are open.
    std::vector<Call> open_captures;
    /// For each thread, the creates that have yet to return, outermost first.
    std::map<uint32_t, std::vector<Call>> open_creates;
    /// For each thread, the bytes that have been allocated since its outermost create began.
    std::map<uint32_t, uint64_t> allocated_inside;

private:
    using ContextTest = std::function<bool(ContextKey)>;

    void apply_success(const Call& call);
    void take_reading(int device, uint64_t total, uint64_t free);

    uint32_t site_for(const Site& key);
    Site& change(uint32_t site);

    Allocations& table(Space space);
    void allocate(const Call& call);
    uint32_t site_of_allocation(const Call& call, int device, uint64_t bytes);
    void debit(uint64_t object, const Allocation& allocation);
    void credit(uint64_t object, const Allocation& allocation);
    void free(Space space, uint64_t object, Ticks started);
    void add_reference(const Call& call);
    void unmap(uint64_t address, uint64_t bytes);

    void track_create(const Call& call);
    void add_handle(const Call& call);
    void drop_handle(std::pair<Api, uint64_t> key);

    void end_capture(const Call& call);
    void end_contexts(const ContextTest& ends);

    tsl::robin_map<uint64_t, uint32_t, Scatter> site_index_;
};

}  // namespace cuguard
