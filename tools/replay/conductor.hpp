// One performance of a recording: a player for each process, taking turns in the recorded order.
#pragma once

#include "tools/replay/recording.hpp"

namespace cuguard::replaying {

/// What the first performance found out, and later ones repeat. Each list has an entry for each process.
struct Calibration {
    std::vector<std::vector<Drift>> drift;
    /// When it had gone. A trace does not say, so it is taken to hold its memory until a reading shows otherwise.
    std::vector<uint64_t> ends;
    std::optional<size_t> opener;  ///< the process that makes the first call
};

struct Setup {
    std::optional<sim::Card> card;             ///< empty for this machine's GPUs
    std::vector<std::map<int, int>> gpus;      ///< each process's ordinals, if they are not the rebuilt card's
    SettingFlags settings;                     ///< on top of the recorded ones
    const Calibration* calibration = nullptr;  ///< null to find it
    std::string directory;                     ///< where this performance may leave its files
    std::string output;                        ///< where its traces go instead, if they are to be kept
    std::string title;                         ///< for the progress line
};

struct Played {
    Outcome outcome;
    /// The replay's own trace, with the recorded process's identity and stacks. Empty if it issued no call.
    std::optional<Trace> trace;
};

struct Performance {
    std::vector<Played> processes;
    Calibration calibration;
    std::string traces;
};

/// Throws InputError.
Performance perform(const Recording& recording, const Setup& setup);

/// Has SIGINT, SIGTERM and SIGHUP end a performance with an error, so that its files are removed.
void stop_on_signals();

}  // namespace cuguard::replaying
