// This machine's GPUs, for --gpu.
#pragma once

#include "tools/replay/recording.hpp"

namespace cuguard::replaying {

/// For each process, the GPU here that stands for each of its own: the first visible ones, in the recorded order.
/// Throws InputError if there are too few, or if another compute job may be using one.
std::vector<std::map<int, int>> choose_gpus(const Recording& recording);

}  // namespace cuguard::replaying
