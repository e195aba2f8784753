// How full the card was at a failure, and with whose memory.
#pragma once

#include "tracer/diagnosis/case.hpp"

namespace cuguard {

/// The other processes on a card, as far as NVML tells.
struct Neighbours {
    Neighbours(const fact::Nvml& card, std::span<const fact::Holder> listed);
    explicit Neighbours(const Evidence& evidence) : Neighbours(or_blank(evidence.nvml), evidence.holders) {}

    /// Empty unless this process can be told from the others.
    std::optional<uint64_t> bytes;
    std::optional<uint64_t> own_bytes;
    std::vector<fact::Holder> holders;  ///< without this process, largest first

    /// "pid 812 (python, alice, stopped) holds 5000 MiB".
    static std::string describe(const fact::Holder& holder);
};

struct Shortage {
    explicit Shortage(const Case& problem);

    uint64_t total = 0;
    std::optional<uint64_t> free;
    uint64_t request = 0;   ///< 0 if unknown, as it is for most creates
    uint64_t ours = 0;      ///< allocations and handles
    uint64_t unlisted = 0;  ///< the part of that which is in no live allocation, such as what a pool keeps
    Neighbours neighbours;
    /// What other processes hold. Without NVML, what is in use beyond this process's memory and a large context.
    uint64_t others = 0;

    bool is_short = false;  ///< whether the failure is down to the card's being full
    bool proven = false;    ///< whether that is beyond doubt

    /// "500 MiB was free when cuDNN asked for more. Other processes hold 211 MiB."
    std::string summary(const Case& problem) const;
};

}  // namespace cuguard
