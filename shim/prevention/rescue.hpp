// --retry: when a handle or a context lacks memory, reclaim some, then wait for other processes if they hold enough.
#pragma once

#include <atomic>
#include <chrono>

#include "shim/record/invocation.hpp"

namespace cuguard::shim {

/// For the process.
struct RescueState {
    std::atomic<int> open_captures = 0;
    std::atomic<bool> has_handle[api_count]{};
    /// After a wait in vain, the rest of the cascade fails at once.
    std::atomic<std::chrono::steady_clock::time_point> no_wait_until{};
    /// A look at the ledger costs a pass over the trace. After one in vain, each library goes without for a while.
    std::atomic<std::chrono::steady_clock::time_point> no_room_until[api_count]{};
    std::atomic<std::chrono::steady_clock::time_point> no_hope_until[api_count]{};
};

/// For one call of the program's, with all that is inside it.
struct RescueTurn {
    enum class Stage : uint8_t { untried, reclaimed, waiting, over };

    Stage stage = Stage::untried;
    std::chrono::steady_clock::time_point began;
    std::chrono::milliseconds pause{0};
    uint32_t interrupts = 0;
    bool cache_emptied = false;
    std::string holders;  ///< who is worth waiting for, if anyone
    std::string done;     ///< what has been done so far
};

/// Before a create, since a library may not recover from a failed one. Returns whether it did anything.
bool make_room(Recorder& recorder, const Invocation& invocation);

/// Whether the failed call is of a kind that may be tried again.
bool may_rescue(const Recorder& recorder, const Invocation& invocation) noexcept;
/// Takes the next step, and says whether another attempt is worth making.
bool rescue(Recorder& recorder, const Invocation& invocation);

/// After any call on the slow path.
void follow_rescue(Recorder& recorder, const Invocation& invocation);

}  // namespace cuguard::shim
