// Who held one GPU's memory, as two tables with a column for each moment.
#pragma once

#include "tools/report/overview.hpp"

namespace cuguard {

struct Holders {
    struct Moment {
        std::string name;  ///< "peak", "failure", "never freed"
        Breakdown breakdown;
    };
    struct Row {
        std::string label;
        std::string detail;
        std::string part;
        std::string_view kind;       ///< a part's, or "free", or empty
        std::vector<int64_t> bytes;  ///< at each moment
        std::string source{};        ///< the line's text, if it is at hand
    };

    /// Lists the `top` largest call sites of each moment, and sums the rest.
    Holders(const Member& member, int device, size_t top, const FrameNamer& namer);

    std::string title;  ///< "GPU 0 (NVIDIA A10, 24260 MiB)"
    /// The peak, the failure, or both; then the end.
    std::vector<Moment> moments;
    /// How many of them have a column in `parts`. The end has one only if it found a pool in use.
    size_t measured = 0;
    std::vector<Row> parts;
    std::vector<Row> sites;
    std::string note;  ///< what could not be measured
};

}  // namespace cuguard
