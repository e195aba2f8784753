// The other processes on a card, as far as NVML tells.
#pragma once

#include <span>

#include "tracer/state/evidence.hpp"

namespace cuguard {

struct Neighbours {
    Neighbours(const fact::Nvml& card, std::span<const fact::Holder> listed);
    explicit Neighbours(const Evidence& evidence) : Neighbours(or_blank(evidence.nvml), evidence.holders) {}

    /// What they hold together. Empty unless this process can be told from them.
    std::optional<uint64_t> bytes;
    /// What this process holds, with its context.
    std::optional<uint64_t> own_bytes;
    std::vector<fact::Holder> holders;  ///< without this process, largest first

    /// "pid 812 (python, alice, stopped) holds 5000 MiB".
    static std::string describe(const fact::Holder& holder);
};

/// Empty if the GPU is known to have no job on it; a desktop is none. Otherwise it completes "on GPU 0 ...".
std::optional<std::string> why_not_idle(const fact::Nvml& card, std::span<const fact::Holder> listed);

}  // namespace cuguard
