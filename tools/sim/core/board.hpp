// The card itself: what each process holds on each GPU. GPUs are numbered as NVML numbers them.
//
// Processes post their holdings in a shared file and never wait for each other. A holding counts only while its
// owner has a record lock, which the kernel drops when the owner dies.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <span>

#include "tools/sim/card.hpp"
#include "tools/sim/export.hpp"

namespace cuguard::sim {

constexpr int max_processes = 1024;

struct Holder {
    pid_t pid;
    uint64_t bytes;
};

/// The card that this process was put on.
SIM_CORE const Card& card();

SIM_CORE uint64_t free_bytes(int gpu);
/// What is held from outside the run.
SIM_CORE uint64_t others_bytes(int gpu);
/// Charges this process, unless that much is not free.
SIM_CORE bool take_bytes(int gpu, uint64_t bytes);
SIM_CORE void return_bytes(int gpu, uint64_t bytes);

/// Fills `holders` with the processes that hold something on `gpu`, and returns their number.
SIM_CORE size_t list_holders(int gpu, std::span<Holder, max_processes> holders);

/// For the exclusive compute mode: false if another process owns `gpu`.
SIM_CORE bool own_gpu(int gpu);
SIM_CORE void disown_gpu(int gpu);

SIM_CORE std::array<unsigned char, 16> uuid_of(int gpu);
/// As NVML and CUDA_VISIBLE_DEVICES spell it, terminated.
SIM_CORE std::array<char, 41> uuid_text_of(int gpu);
inline int pci_bus_of(int gpu) { return gpu + 1; }

}  // namespace cuguard::sim
