// What a run's traces say before anything is replayed: its processes, its failures, and the card that it had.
#pragma once

#include "tools/common/launch.hpp"
#include "tools/common/traces.hpp"
#include "tools/replay/protocol.hpp"
#include "tools/sim/card.hpp"
#include "tracer/diagnosis/verdict.hpp"

namespace cuguard::replaying {

struct Recorded {
    Trace trace;
    std::map<int, int> gpus;  ///< the rebuilt card's ordinal for each of the process's
    std::vector<std::pair<CallId, int>> shortages;
};

/// A library whose create failed for lack of memory, and whose cost no other create shows.
struct Guess {
    Api api{};
    uint64_t at_least = 0;
    uint64_t assumed = 0;
};

struct Recording {
    std::vector<Recorded> processes;
    sim::Card card;  ///< its `others` is 0, since that is found by replaying
    std::vector<Guess> guesses;
    /// How much a process's own hidden use, such as loaded code, is known to have grown beyond its context.
    uint64_t hidden_growth = 0;
};

/// Throws InputError.
Recording survey(const std::string& path);

/// Whether the failure came from a lack of GPU memory, which is all that a replay can bring back.
bool is_shortage(const State& state, const Verdict& verdict);

/// The --reserve and --limit that were in force, so that a replay starts from what happened.
SettingFlags recorded_settings(const State& state);

/// The simulated card lists its libraries as Api does, without the driver and the runtime, which have no handles.
constexpr sim::Library library_of(Api api) {
    return static_cast<sim::Library>(static_cast<int>(api) - static_cast<int>(Api::cudnn));
}
static_assert(library_of(Api::nccl) == sim::Library::nccl);
static_assert(sim::library_names.size() == api_count - static_cast<size_t>(Api::cudnn));

}  // namespace cuguard::replaying
