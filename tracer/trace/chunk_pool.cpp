#include "tracer/trace/chunk_pool.hpp"

#include <sys/mman.h>

#include <cassert>

namespace cuguard {

using namespace format;

namespace {

Chunk* start_chunk(void* memory, size_t size) {
    auto* chunk = static_cast<Chunk*>(memory);
    *chunk = {.magic = chunk_magic, .size = static_cast<uint32_t>(size)};
    return chunk;
}

Chunk* chunk_of_memory(size_t size) {
    void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memory != MAP_FAILED ? start_chunk(memory, size) : nullptr;
}

}  // namespace

void Link::rest() const {
    if (in_file && chunk->size > page)
        madvise(reinterpret_cast<char*>(chunk) + page, chunk->size - page, MADV_DONTNEED);
}

void Link::update_copy() const {
    if (copy == nullptr) return;
    const uint32_t used = observe(chunk->used);
    std::memcpy(copy->records(), chunk->records(), used);
    publish(copy->used, used);
}

ChunkPool::ChunkPool(GrowingFile::Maker maker, const Header& header) : file_(std::move(maker)) {
    const std::string calls = schema();
    first_header_.resize(whole_pages(sizeof header + calls.size()));
    std::ranges::copy(calls, first_header_.begin() + sizeof header);
    auto* first = new (first_header_.data()) Header(header);
    first->version = version;
    first->header_size = static_cast<uint32_t>(first_header_.size());
    first->schema_size = static_cast<uint32_t>(calls.size());
    first->file_size = first_header_.size();
    header_ = first;
    if (!try_to_resume()) stall();
}

ChunkPool::~ChunkPool() {
    for (const Link& link : links_) {
        if (!link.in_file) munmap(link.chunk, link.chunk->size);
    }
}

bool ChunkPool::move_header_to_file() {
    auto* in_file = static_cast<Header*>(file_.extend(first_header_.size()));
    if (in_file == nullptr) return false;
    std::memcpy(in_file, first_header_.data(), first_header_.size());
    // Other threads may be counting in the first header, so a late one has readers look for themselves.
    if (!links_.empty()) in_file->has_failure = 1;
    std::atomic_thread_fence(std::memory_order_release);
    in_file->magic = magic;
    header_ = in_file;
    return true;
}

void ChunkPool::stall() {
    stalled_ = true;
    publish(header().abandoned, file_.error());
}

bool ChunkPool::has_spare_chunk(size_t least) const { return !stalled_ && free_.lower_bound(least) != free_.end(); }

/// The free chunk that fits best, or else a new one.
Chunk* ChunkPool::chunk_of_file(size_t least, size_t wanted) {
    auto best = free_.lower_bound(wanted);
    if (best == free_.end() && !free_.empty()) --best;
    if (best != free_.end() && best->first >= least) return free_.extract(best).mapped();

    void* memory = file_.extend(wanted);
    if (memory == nullptr) return nullptr;
    Chunk* chunk = start_chunk(memory, wanted);
    publish(header().file_size, file_.size());
    return chunk;
}

Link* ChunkPool::take(uint32_t lane, size_t least, size_t wanted) {
    assert(least <= wanted && wanted <= largest_chunk && wanted % page == 0);
    Chunk* chunk = nullptr;
    if (!stalled_) {
        chunk = chunk_of_file(least, wanted);
        if (chunk == nullptr) stall();
    }
    if (stalled_) chunk = chunk_of_memory(wanted);
    if (chunk == nullptr) return nullptr;

    Link& link = links_.emplace_back();
    link.place = std::prev(links_.end());
    link.chunk = chunk;
    link.in_file = !stalled_;
    chunk->lane = lane;
    chunk->used = 0;
    publish(chunk->sequence, ++sequence_);
    if (link.in_file) {
        publish(header().last_sequence, sequence_);
        bytes_in_file_ += chunk->size;
    } else {
        bytes_in_memory_ += chunk->size;
    }
    return &link;
}

void ChunkPool::free_in_file(Chunk* chunk) {
    if (stalled_) {
        frozen_.push_back(chunk);
        return;
    }
    publish(chunk->sequence, 0);
    free_.emplace(chunk->size, chunk);
}

void ChunkPool::give_back(Link& link) {
    if (link.in_file) {
        bytes_in_file_ -= link.chunk->size;
        free_in_file(link.chunk);
    } else {
        bytes_in_memory_ -= link.chunk->size;
        munmap(link.chunk, link.chunk->size);
        if (link.copy != nullptr) free_in_file(link.copy);
    }
    links_.erase(link.place);
}

void ChunkPool::publish_checkpoints(uint64_t oldest, uint64_t latest) {
    oldest_checkpoint_ = oldest;
    latest_checkpoint_ = latest;
    if (stalled_) return;
    publish(header().latest_checkpoint, latest);
    publish(header().checkpoint, oldest);
}

void ChunkPool::update_copies() const {
    if (bytes_in_memory_ == 0) return;
    for (const Link& link : links_) link.update_copy();
}

bool ChunkPool::try_to_resume() {
    if (!stalled_ || !file_.is_worth_trying()) return false;
    if (file_.size() == 0 && !move_header_to_file()) return false;
    for (Link& link : links_) {
        if (link.in_file || link.copy != nullptr) continue;
        link.copy = chunk_of_file(link.chunk->size, link.chunk->size);
        if (link.copy == nullptr) return false;
        link.copy->lane = link.chunk->lane;
    }

    // Readers ignore the copies until the header counts them.
    for (Link& link : links_) {
        if (link.in_file) continue;
        link.retired = true;
        link.update_copy();
        publish(link.copy->sequence, link.chunk->sequence);
    }
    stalled_ = false;
    publish(header().last_sequence, sequence_);
    publish_checkpoints(oldest_checkpoint_, latest_checkpoint_);
    for (Chunk* chunk : std::exchange(frozen_, {})) free_in_file(chunk);
    if (header().abandoned != 0) publish(header().past_stall, header().abandoned);
    publish(header().abandoned, 0);
    return true;
}

}  // namespace cuguard
