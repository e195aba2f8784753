// The lives of the two witnesses, which tools/run/witness.hpp describes.
#pragma once

#include "tools/run/witness.hpp"

namespace cuguard {

// `line` leads to `run`. `lifeline` is that witness's end of a pipe between the two.
[[noreturn]] void live_as_inner_witness(Noticeboard& board, int line, int lifeline);
[[noreturn]] void live_as_outer_witness(Noticeboard& board, int line, int lifeline);

}  // namespace cuguard
