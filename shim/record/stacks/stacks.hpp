// Takes the calling thread's stacks, and records each distinct one once.
#pragma once

#include <tsl/robin_map.h>

#include <map>
#include <mutex>

#include "tracer/trace/events.hpp"

namespace cuguard::shim {

struct Recorder;

/// Stacks are known by a 64-bit digest of their frames.
using StackIds = tsl::robin_map<uint64_t, uint32_t, std::identity>;

/// The process's stacks and the modules that they name.
struct StackTable {
    std::mutex mutex;
    StackIds ids;
    std::map<std::string, uint32_t> modules;  ///< by path and build id
    /// Digests of raw addresses, which hold only until a module is unloaded, and digests of what they meant.
    StackIds by_address;
    uint32_t valid_at = 0;
};

/// The part of the table that one thread has used, so that it needs no lock.
struct StackCache {
    StackIds by_address;
    uint32_t valid_at = 0;
};

/// The id of the current stack, or 0 if the settings ask for none or none can be had.
uint32_t take_stack(Recorder& recorder) noexcept;

/// The user's line that the thread is at, in the words of origin_of.
std::string current_origin(Recorder& recorder);

}  // namespace cuguard::shim
