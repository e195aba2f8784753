// The questions that cuguard asks of the driver that the host has loaded. None initialises CUDA or makes a context,
// and none goes through the runtime, whose last error belongs to the program.
#pragma once

#include <atomic>
#include <span>

#include "shim/interpose/loader.hpp"
#include "tracer/trace/facts.hpp"

namespace cuguard::shim {

class Module;

/// Any of these may be null.
struct Driver {
    explicit Driver(const Module& module);

    int (*current_context)(uint64_t*);
    int (*current_device)(int*);
    int (*memory_info)(uint64_t*, uint64_t*);
    int (*exchange_capture_mode)(int*);
    int (*primary_context_state)(int, unsigned*, int*);
    int (*total_memory)(uint64_t*, int);
    int (*device_name)(char*, int, int);
    int (*device_attribute)(int*, int, int);
    int (*device_uuid)(uint8_t*, int);
    int (*default_pool)(uint64_t*, int);
    int (*trim_pool)(uint64_t, uint64_t);

    uintptr_t address;
    std::atomic<uint32_t> valid_at;  ///< the value of `unloads`

    /// Reads the current context's free and total memory. Returns the driver's status, or -1 if there is none to ask.
    int read_memory(uint64_t& free, uint64_t& total) const;
    /// Empty if the driver does not know the device.
    std::optional<fact::Device> describe(int device) const;
    /// Has the device's default stream-ordered pool, which this makes if need be, and these give back what is idle.
    void trim_pools(int device, std::span<const uint64_t> programs_own) const;
    /// False only if the driver says so.
    bool primary_context_is_active(int device) const;
};

inline constinit std::atomic<Driver*> known_driver = nullptr;
const Driver* find_driver() noexcept;

/// Null if no driver is loaded.
inline const Driver* driver() {
    const Driver* known = known_driver.load(std::memory_order_acquire);
    const bool current =
        known != nullptr && known->valid_at.load(std::memory_order_relaxed) == unloads.load(std::memory_order_relaxed);
    return current ? known : find_driver();
}

/// What the current context's GPU has free, if there is a driver and a context to ask.
std::optional<uint64_t> free_memory();

/// While one lives, what this thread asks of the driver cannot spoil a stream capture on another.
class RelaxedCapture {
public:
    explicit RelaxedCapture(const Driver& driver);
    RelaxedCapture(const RelaxedCapture&) = delete;
    ~RelaxedCapture();

private:
    int (*exchange_)(int*);
    int mode_ = 2;  // CU_STREAM_CAPTURE_MODE_RELAXED
};

}  // namespace cuguard::shim
