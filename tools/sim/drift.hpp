// How a replay makes the memory that others hold rise and fall as it did in the recording. Only a process that is on
// the card has these functions, so they are found with dlsym.
#pragma once

#include <cstdint>

#include "tools/sim/export.hpp"

namespace cuguard::sim {

struct Level {
    int64_t free;   ///< below 0 if more is held than the GPU has
    int64_t drift;  ///< held on top of the card's `others`
};

SIM_API Level cuguard_sim_level(int gpu);
SIM_API void cuguard_sim_set_drift(int gpu, int64_t drift);

}  // namespace cuguard::sim
