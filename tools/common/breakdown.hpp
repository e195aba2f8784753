// What was on a GPU at one moment, and who held it.
#pragma once

#include "tracer/diagnosis/verdict.hpp"

namespace cuguard {

struct Part {
    enum class Kind : uint8_t { allocations, handles, context, others, context_and_others, unexplained };

    Kind kind{};
    std::string name;
    int64_t bytes = 0;  ///< negative only if the card had less in use than the process had asked for

    std::string_view kind_name() const;
};

/// What one stack holds of one of the process's own parts.
struct Share {
    uint32_t stack = 0;
    Part::Kind kind{};
    std::string part;
    Tally tally;  ///< a count of 0 stands for what a library keeps beyond its handles
};

struct Breakdown {
    int device = 0;
    uint64_t total = 0;  ///< the card's size, or 0 if it was never seen
    uint64_t held = 0;   ///< the sum of the shares
    /// The sum of the parts. Empty if the card was never asked, and then the parts are only the process's own.
    std::optional<uint64_t> used;
    std::vector<Part> parts;
    std::vector<Share> shares;

    uint64_t free() const { return total - std::min(total, used.value_or(0)); }
};

Breakdown at_peak(const State& state, int device);
/// What was never freed or, in a running process, is held now. It has only the process's own parts.
Breakdown at_end(const State& state, int device);
/// Empty if the failure concerns no GPU that anything is known about.
std::optional<Breakdown> at_failure(const State& state, const Verdict& verdict);

/// The shares of one part that come from one line of the user's code.
struct CallSite {
    std::string where;  ///< printable
    Part::Kind kind{};
    std::string part;
    Tally tally;
};

/// Largest first.
std::vector<CallSite> call_sites(const State& state, const Breakdown& breakdown, const FrameNamer& namer);

/// The GPUs that the process had a context or memory on.
std::vector<int> devices_of(const State& state);
/// Printable, and empty if unknown.
std::string device_name(const State& state, int device);

}  // namespace cuguard
