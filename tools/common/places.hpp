// Where each of one process's stacks leads in the user's code. Finding that takes microseconds, a model has hundreds
// of stacks, and a report asks about each many times for each of a thousand ranks. So the answers are kept.
#pragma once

#include "tracer/state/origin.hpp"

namespace cuguard {

/// All text but `file` is printable.
class Places {
public:
    struct Line {
        std::string where;      ///< as origin_of(), or "(no stack)"
        std::string_view file;  ///< two files of one name are two places
    };
    /// Either may be empty.
    struct Remarks {
        std::string called_at;  ///< the script's own line, if `where` is in an installed package
        std::string source;
    };

    Places(const State& state, const FrameNamer& namer) : state_(state), namer_(namer) {}

    const Line& line_of(uint32_t stack);
    /// This reads the source file, so it is for the few lines that are shown.
    const Remarks& remarks_on(uint32_t stack);

private:
    const State& state_;
    const FrameNamer& namer_;
    std::map<uint32_t, Line> lines_;
    std::map<uint32_t, Remarks> remarks_;
};

}  // namespace cuguard
