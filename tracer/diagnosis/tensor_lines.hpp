// Puts a pool's tensors into words, by the line that made them.
#pragma once

#include "tracer/diagnosis/shortage.hpp"

namespace cuguard {

/// The tensors of all the stacks that one line of the user's reaches the pool by.
struct TensorLine {
    std::string place;   ///< "train.py:41", or empty
    uint32_t stack = 0;  ///< the one that holds most
    Tally tally;
};

/// Largest first. `share` chooses between what a site holds and what it held at the peak.
std::vector<TensorLine> lines_of(const State& state, std::span<const TensorSite> sites, const FrameNamer& namer,
                                 Tally TensorSite::* share = &TensorSite::live);

/// The few that a verdict names.
std::vector<TensorLine> notable_lines(const Case& problem, std::span<const TensorSite> sites);

/// "5328 MiB is held by 333 tensors of 16 MiB from train.py:7", then `remark`, then the line's source if it is at hand.
void say_line(const Case& problem, const TensorLine& line, std::string_view remark, Finding& finding);
void say_lines(const Case& problem, const PoolSummary& pool, Finding& finding);

/// "PyTorch's pool has 5400 MiB of this 5911 MiB card, and its tensors take 5380 MiB of that."
std::string describe_pool(const PoolSummary& pool, const Shortage& card);

}  // namespace cuguard
