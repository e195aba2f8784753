// What the terminal report and the page both say of a run: its processes in order, with equal findings merged.
#pragma once

#include "tools/common/breakdown.hpp"
#include "tools/common/traces.hpp"
#include "tools/report/growth_notice.hpp"

namespace cuguard {

/// One process. All text here is printable.
struct Member {
    const Trace* trace = nullptr;
    std::vector<Verdict> verdicts;
    std::optional<Verdict> failure;  ///< the first that it did not recover from

    const State& state() const { return trace->state; }
    const Process& process() const { return trace->state.process; }
    /// "rank 3", or "pid 4121" if it has none.
    std::string name() const;
    /// "python train.py (pid 4121, rank 3) exited with status 1, after 120 calls".
    std::string summary() const;
    /// The cells under `member_columns`.
    std::vector<std::string> row() const;
    /// Its GPUs: the one that it failed on, then by their peaks.
    std::vector<int> devices() const;
    /// Empty unless it failed on `device`.
    std::optional<Breakdown> failure_on(int device) const;
};

inline constexpr std::string_view member_columns[] = {"rank", "pid", "host", "program", "peak", "ending", "cause"};

struct MergedVerdict {
    Verdict first;
    std::string also;  ///< "The same in 7 more processes: ranks 0-2, 4-7.", or nothing
};

struct Overview {
    Overview(std::span<const Trace> traces, const FrameNamer& namer);

    std::vector<Member> members;  ///< the first failure first; with none, the highest peak
    bool simulated = false;
    std::string title;
    std::vector<MergedVerdict> verdicts;  ///< unrecovered
    std::vector<GrowthNotice> growth;
    // Sentences.
    std::vector<std::string> outcome;  ///< what there is to say besides the verdicts, or in their place
    std::vector<std::string> recovered;
    std::vector<std::string> interventions;
    std::vector<std::string> caveats;
};

}  // namespace cuguard
