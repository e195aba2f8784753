// What a trace holds: calls, stacks, and notes for every other fact.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "tracer/calls/table.hpp"

namespace cuguard {

/// Clock ticks since the trace began. The trace's header gives their length.
using Ticks = uint64_t;

constexpr int no_device = -1;

struct Tally {
    uint64_t bytes = 0;
    uint64_t count = 0;

    bool operator==(const Tally&) const = default;
};

/// A thread and its current context.
struct Place {
    uint32_t thread = 0;
    int device = no_device;
    uint64_t context = 0;

    bool operator==(const Place&) const = default;
    void archive(auto& io) { io(thread, device, context); }
};

/// The card's own figures around a call. A total of 0 means that there was no context to ask.
struct Memory {
    static constexpr uint64_t unknown = UINT64_MAX;

    uint64_t total = 0;
    uint64_t free_before = unknown;
    uint64_t free_after = unknown;

    /// What the call took from the card, as far as can be told.
    uint64_t cost() const { return free_before != unknown && free_after < free_before ? free_before - free_after : 0; }
    void archive(auto& io) { io(total, free_before, free_after); }
};

struct Call {
    enum Flag : uint8_t {
        layered = 1,    ///< made inside a call of the same effect, which stands for it in the ledger
        started = 2,    ///< only announces the call; a second record follows if it returns
        retried = 4,    ///< a failed first attempt, which cuguard then repeated
        refused = 8,    ///< failed by --limit, without reaching the real function
        injected = 16,  ///< made at cuguard's request, to reclaim memory
        pending = 32,   ///< returned ncclInProgress, a non-blocking communicator's success; the status is kept as 0
        in_pool = 64,   ///< no call at all, but a request that a framework's pool refused, in the form of a cudaMalloc
    };

    CallId id{};
    uint8_t flags = 0;
    uint8_t depth = 0;  ///< 0 for the program's own call
    int status = 0;
    uint32_t stack = 0;  ///< 0 for none
    Place place;
    Ticks start = 0;
    Ticks end = 0;
    Memory memory;
    std::array<uint64_t, max_fields + 1> values{};

    const CallInfo& info() const { return cuguard::info(id); }
    /// For a user to read.
    std::string_view name() const { return is(in_pool) ? "pool allocation" : info().name; }
    bool is(Flag flag) const { return (flags & flag) != 0; }
    uint64_t operator[](Role role) const { return values[info().index(role)]; }

    /// The GPU that the call names or, failing that, the current one. no_device for host memory.
    int device() const {
        if (info().space == Space::host || (*this)[Role::location] > 1) return no_device;
        return std::max(info().has(Role::device) ? static_cast<int>((*this)[Role::device]) : place.device, 0);
    }
    /// The size that an allocation asks for.
    uint64_t bytes() const { return info().has(Role::bytes) ? (*this)[Role::bytes] : shaped_bytes(); }

    void archive(auto& io) { io(id, flags, depth, status, stack, place, start, end, memory, values); }

private:
    uint64_t shaped_bytes() const;
};

/// A fact that is not a call. docs/trace-format.md lists the topics and their keys.
struct Note {
    std::string topic;
    std::vector<std::pair<std::string, std::string>> fields;
    Ticks time = 0;
    uint32_t thread = 0;

    Note& add(std::string_view key, std::string_view value);
    Note& add(std::string_view key, std::integral auto value) { return add(key, std::to_string(value)); }

    bool has(std::string_view key) const;
    /// Empty if absent.
    std::string_view text(std::string_view key) const;

    void archive(auto& io) { io(topic, fields, time, thread); }
};

/// "cudaMalloc(pointer=0x7f00, bytes=1024) = cudaSuccess".
std::string describe(const Call& call);
/// One recorded value as text.
std::string describe(Encoding encoding, uint64_t value);

}  // namespace cuguard
