// Small blocks come in a fixed set of sizes, each with a list of free ones, and are cut from regions that are never
// given back. A large block is a mapping of its own.
#include "shim/heap.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <iterator>
#include <new>
#include <utility>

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

/// A process that never calls CUDA needs no more than this, which is mostly the C++ runtime's reserve for exceptions.
alignas(Block) constinit char first_region[96 * KiB]{};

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
    return memory != MAP_FAILED ? static_cast<char*>(memory) : nullptr;
}

Block* small_block(size_t size) {
    const std::lock_guard lock(heap.mutex);
    if (Block*& first = list_for(size); first != nullptr) return std::exchange(first, first->next_free);
    if (static_cast<size_t>(heap.end - heap.next) < size) {
        char* region = map(region_size);
        if (region == nullptr) return nullptr;
        heap.next = region;
        heap.end = region + region_size;
    }
    return new (std::exchange(heap.next, heap.next + size)) Block{size};
}

bool is_in_first_region(const void* address) { return address >= first_region && address < std::end(first_region); }

Block* large_block(size_t size) {
    if (const std::lock_guard lock(heap.mutex);
        is_in_first_region(heap.next) && size < static_cast<size_t>(heap.end - heap.next)) {
        const size_t whole = (size + sizeof(Block) - 1) / sizeof(Block) * sizeof(Block);
        return new (std::exchange(heap.next, heap.next + whole)) Block{size};
    }
    char* memory = map(size);
    return memory != nullptr ? new (memory) Block{size} : nullptr;
}

void* allocate(size_t bytes) {
    if (bytes > SIZE_MAX / 2) return nullptr;
    const size_t size = bytes + sizeof(Block);
    Block* block = size > largest_small ? large_block(size) : small_block(rounded(size));
    return block != nullptr ? block + 1 : nullptr;
}

void release(void* memory) {
    if (memory == nullptr) return;
    Block* block = static_cast<Block*>(memory) - 1;
    if (block->size > largest_small) {
        if (!is_in_first_region(block)) munmap(block, block->size);
        return;
    }
    const std::lock_guard lock(heap.mutex);
    block->next_free = std::exchange(list_for(block->size), block);
}

void* reallocate(void* memory, size_t bytes) {
    void* moved = allocate(bytes);
    if (moved == nullptr || memory == nullptr) return moved;
    const size_t held = (static_cast<Block*>(memory) - 1)->size - sizeof(Block);
    std::memcpy(moved, memory, std::min(held, bytes));
    release(memory);
    return moved;
}

}  // namespace

void abandon_heap() { new (&heap) Heap; }

}  // namespace cuguard::shim

// The linker sends this library's own uses of these here: those of operator new, of exceptions and of fmt among them.
extern "C" {
void* __wrap_malloc(size_t bytes) { return cuguard::shim::allocate(bytes); }
void* __wrap_realloc(void* memory, size_t bytes) { return cuguard::shim::reallocate(memory, bytes); }
void __wrap_free(void* memory) { cuguard::shim::release(memory); }
}
