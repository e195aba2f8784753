#include "tools/sim/driver/backing.hpp"

#include <sys/mman.h>

#include <bit>
#include <cstdlib>
#include <map>
#include <vector>

#include "tools/sim/driver/driver.hpp"

namespace cuguard::sim {
namespace {

// Mappings are slow to make and limited in number. So small blocks come from the heap, and middling ones are kept for
// reuse, by the power of two that holds them.
constexpr size_t least_mapped = 16 * KiB;
constexpr size_t most_reused = 32 * MiB;

std::vector<void*>& spare_mappings(size_t bytes) {
    return lasting<std::map<size_t, std::vector<void*>>>()[std::bit_ceil(bytes)];
}

}  // namespace

void* map_memory(size_t bytes) {
    void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return memory != MAP_FAILED ? memory : nullptr;
}

void* obtain_backing(size_t bytes) {
    // Not aligned_alloc, which some builds of jemalloc leave to glibc while they replace free.
    if (void* block = nullptr; bytes < least_mapped)
        return posix_memalign(&block, block_alignment, bytes) == 0 ? block : nullptr;
    if (bytes > most_reused) return map_memory(bytes);
    std::vector<void*>& spare = spare_mappings(bytes);
    if (spare.empty()) return map_memory(std::bit_ceil(bytes));
    void* memory = spare.back();
    spare.pop_back();
    return memory;
}

void return_backing(void* memory, size_t bytes) {
    if (bytes < least_mapped) {
        free(memory);
    } else if (bytes > most_reused) {
        munmap(memory, bytes);
    } else {
        spare_mappings(bytes).push_back(memory);
    }
}

}  // namespace cuguard::sim
