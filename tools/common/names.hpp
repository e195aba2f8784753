// Names native frames from the binaries on this machine.
#pragma once

#include "tracer/state/origin.hpp"

namespace cuguard {

/// Gives "train(int) (train.cpp:41)", or just the function without debug information. It gives nothing for a
/// binary that is missing or whose build id is not the recorded one.
FrameNamer make_namer();

}  // namespace cuguard
