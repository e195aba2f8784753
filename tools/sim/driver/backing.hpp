// The host memory behind device memory. Callers hold the driver's mutex.
#pragma once

#include <cstddef>

namespace cuguard::sim {

constexpr size_t block_alignment = 512;

/// Whole pages that cost the host nothing until they are written, or null.
void* map_memory(size_t bytes);

/// A block of any size, or null.
void* obtain_backing(size_t bytes);
void return_backing(void* memory, size_t bytes);

}  // namespace cuguard::sim
