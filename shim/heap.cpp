// Small blocks come in a fixed set of sizes, each with a list of free ones, and are cut from regions that are never
// given back. A large block is a mapping of its own.
#include "shim/heap.hpp"

#include <sys/mman.h>

#include <bit>
#include <new>

#include "tracer/base/mutex.hpp"
#include "tracer/base/units.hpp"

namespace cuguard::shim {
namespace {

struct alignas(16) Block {
    size_t size;  ///< with this header
    Block* next_free;
};

/// Sizes rise in steps of a header's up to here, and then double.
constexpr size_t largest_fine = KiB;
constexpr size_t largest_small = 32 * KiB;
constexpr size_t list_count = largest_fine / sizeof(Block) + std::bit_width(largest_small / largest_fine);
constexpr size_t region_size = 256 * KiB;

/// A process that never calls CUDA needs no more than this.
alignas(Block) constinit char first_region[2 * KiB]{};

struct Heap {
    Mutex mutex;
    char* next = nullptr;
    char* end = nullptr;
    Block* free[list_count]{};
};
constinit Heap heap{.next = first_region, .end = first_region + sizeof first_region};

size_t rounded(size_t size) {
    if (size <= largest_fine) return (size + sizeof(Block) - 1) / sizeof(Block) * sizeof(Block);
    return std::bit_ceil(size);
}

Block*& list_for(size_t size) {
    if (size <= largest_fine) return heap.free[size / sizeof(Block)];
    return heap.free[largest_fine / sizeof(Block) + std::bit_width(size / largest_fine) - 1];
}

char* map(size_t size) {
    void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    return static_cast<char*>(memory);
}

Block* small_block(size_t size) {
    const std::lock_guard lock(heap.mutex);
    if (Block*& first = list_for(size); first != nullptr) return std::exchange(first, first->next_free);
    if (static_cast<size_t>(heap.end - heap.next) < size) {
        heap.next = map(region_size);
        heap.end = heap.next + region_size;
    }
    return new (std::exchange(heap.next, heap.next + size)) Block{size};
}

[[maybe_unused]] void* allocate(size_t bytes) {
    if (bytes > SIZE_MAX / 2) throw std::bad_alloc();
    const size_t size = bytes + sizeof(Block);
    Block* block = size > largest_small ? new (map(size)) Block{size} : small_block(rounded(size));
    return block + 1;
}

[[maybe_unused]] void release(void* memory) {
    if (memory == nullptr) return;
    Block* block = static_cast<Block*>(memory) - 1;
    if (block->size > largest_small) {
        munmap(block, block->size);
        return;
    }
    const std::lock_guard lock(heap.mutex);
    block->next_free = std::exchange(list_for(block->size), block);
}

}  // namespace

void abandon_heap() { new (&heap) Heap; }

}  // namespace cuguard::shim

// A sanitizer's own heap finds more faults.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
void* operator new(size_t bytes) { return cuguard::shim::allocate(bytes); }
void operator delete(void* memory) noexcept { cuguard::shim::release(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { cuguard::shim::release(memory); }
#endif
