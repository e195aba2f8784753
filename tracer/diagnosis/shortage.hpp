// How full the card was at a failure, and with whose memory.
#pragma once

#include "tracer/diagnosis/case.hpp"
#include "tracer/diagnosis/neighbours.hpp"

namespace cuguard {

/// Every figure stays 0 or empty unless the failure is of a call on a GPU.
struct Shortage {
    explicit Shortage(const Case& problem);

    uint64_t total = 0;  ///< 0 if unknown
    std::optional<uint64_t> free;
    uint64_t request = 0;   ///< 0 if unknown, as it is for most creates
    uint64_t ours = 0;      ///< allocations and handles
    uint64_t unlisted = 0;  ///< the part of that which is in no live allocation, such as what a pool keeps
    Neighbours neighbours;
    /// What other processes hold. Without NVML, what is in use beyond this process's memory and a large context.
    uint64_t others = 0;

    bool is_short = false;  ///< whether the failure is down to the card's being full
    bool proven = false;    ///< whether that is beyond doubt

    /// 0 if unknown.
    uint64_t used() const;
    /// "500 MiB was free when cuDNN asked for more. Other processes hold 211 MiB."
    std::string summary(const Case& problem) const;

private:
    void read_card(const Case& problem);
    void count_ours(const Failure& failure);
    void count_others(const Failure& failure);
    uint64_t context_size(const Failure& failure) const;
};

}  // namespace cuguard
