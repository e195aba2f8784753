// What a replay came to, as text or JSON.
#pragma once

#include "tools/replay/unreplayed.hpp"

namespace cuguard::replaying {

struct Reserve {
    std::optional<uint64_t> least;            ///< that gets the recorded calls through; empty if none does
    uint64_t allowance = 0;                   ///< for what the program had yet to do when its recording ended
    std::vector<std::string_view> libraries;  ///< whose first handles that is for

    uint64_t advised() const { return *least + allowance; }
};

struct Result {
    const Recording& recording;
    Performance performance;
    std::optional<sim::Card> card;
    std::vector<Unreplayed> unreplayed;
    std::optional<Reserve> reserve;
    std::vector<std::string> unknowns;  ///< what the trace cannot tell, a sentence each
    bool keeps_traces = false;

    enum class Answer : uint8_t { passes, fails, unknown };
    Answer answer() const;
};

/// Whether a call failed for good in the performance.
bool has_failure(const Performance& performance);

void print_text(const Result& result);
void print_json(const Result& result);

}  // namespace cuguard::replaying
