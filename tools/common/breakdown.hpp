// What was on a GPU at one moment, and who held it.
#pragma once

#include "tools/common/places.hpp"
#include "tools/common/traces.hpp"

namespace cuguard {

/// The name of the part that is neither a framework's nor a library's.
inline constexpr std::string_view plain_allocations = "Allocations";

struct Part {
    /// In the order in which they are shown.
    enum class Kind : uint8_t {
        tensors,
        idle,           ///< the rest of a pool
        unopened_pool,  ///< one that was seen, but not at this moment
        allocations,
        handles,
        context,
        others,
        context_and_others,
        unexplained
    };

    Kind kind{};
    std::string name;
    int64_t bytes = 0;             ///< negative only if the card had less in use than the process had asked for
    std::string_view framework{};  ///< if it is of a pool that was seen

    std::string_view kind_name() const;
};

/// What one stack holds of one of the process's own parts.
struct Share {
    uint32_t stack = 0;
    Part::Kind kind{};
    std::string part;
    Tally tally;  ///< a count of 0 stands for what a library keeps beyond its handles, or for uncounted tensors
    std::string_view framework{};  ///< as in Part

    /// No line holds a pool's idle memory.
    bool has_holder() const { return kind != Part::Kind::idle && kind != Part::Kind::unopened_pool; }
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

/// Where a pool was seen, the peak is that of its tensors, unless other allocations outweigh them.
Breakdown at_peak(const Trace& trace, int device);
/// What was never freed or, in a running process, is held now. It has only the process's own parts, unless a pool was
/// seen and the process has not exited.
Breakdown at_end(const State& state, int device);
/// Empty if the failure concerns no GPU that anything is known about.
std::optional<Breakdown> at_failure(const State& state, const Verdict& verdict);

/// The shares of one part that come from one line of the user's code.
struct CallSite {
    std::string where;  ///< printable
    Part::Kind kind{};
    std::string part;
    Tally tally;
    uint32_t stack = 0;     ///< the one that holds most
    std::string_view file;  ///< as in Places::Line
    std::string_view framework;
};

/// Largest first.
std::vector<CallSite> call_sites(std::span<const Share> shares, Places& places);

/// The GPUs that the process had a context or memory on.
std::vector<int> devices_of(const State& state);
/// Printable, and empty if unknown.
std::string device_name(const State& state, int device);

}  // namespace cuguard
