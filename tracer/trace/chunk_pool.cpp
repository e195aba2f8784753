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
    if (in_file) file->rest(*chunk);
}

void Link::save(WriteThrough::Change change) const {
    if (in_file) file->save(*chunk, change);
    if (copy == nullptr) return;
    const uint32_t used = observe(chunk->used);
    std::memcpy(copy->records(), chunk->records(), used);
    publish(copy->used, used);
    file->save(*copy, WriteThrough::Change::rewritten);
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
    if (file_.has_twins()) write_through_.turn_on();
    header_ = in_file;
    return true;
}

bool ChunkPool::is_in_file(const void* field) const {
    return reinterpret_cast<uintptr_t>(field) - reinterpret_cast<uintptr_t>(first_header_.data()) >= sizeof(Header);
}

const Header& ChunkPool::shared_header() const {
    const Header& own = header();
    return is_in_file(&own) ? write_through_.shared(own) : own;
}

void ChunkPool::save_field(const void* field, size_t bytes) {
    if (is_in_file(field)) write_through_.save(header(), field, bytes);
}

void ChunkPool::stall() {
    stalled_ = true;
    set(&Header::abandoned, file_.error());
}

void ChunkPool::stall_if_a_change_was_lost() {
    if (stalled_ || !has_lost_a_change()) return;
    file_.note_full_disk();
    stall();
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
    write_through_.save(*chunk);
    set(&Header::file_size, file_.size());
    return chunk;
}

Link* ChunkPool::take(uint32_t lane, size_t least, size_t wanted) {
    assert(least <= wanted && wanted <= largest_chunk && wanted % page == 0);
    stall_if_a_change_was_lost();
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
    link.file = &write_through_;
    link.in_file = !stalled_;
    chunk->lane = lane;
    chunk->used = 0;
    publish(chunk->sequence, ++sequence_);
    if (link.in_file) {
        link.save();
        set(&Header::last_sequence, sequence_);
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
    write_through_.save(*chunk);
    free_.emplace(chunk->size, chunk);
}

void ChunkPool::give_back(Link& link) {
    stall_if_a_change_was_lost();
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
    set(&Header::latest_checkpoint, latest);
    set(&Header::checkpoint, oldest);
}

void ChunkPool::update_copies() const {
    if (bytes_in_memory_ == 0) return;
    for (const Link& link : links_) {
        if (!link.in_file) link.save();
    }
}

/// Chunks come before the header, which must never count one that the file lacks.
bool ChunkPool::save_lost_changes() {
    using enum WriteThrough::Change;
    write_through_.try_again();
    for (Chunk* chunk : frozen_) write_through_.save(*chunk);
    for (const Link& link : links_) {
        const bool is_changed_in_place = link.chunk->lane == checkpoint_lane || link.chunk->lane == board_lane;
        if (link.in_file) link.save(is_changed_in_place ? rewritten : appended);
    }
    return !has_lost_a_change();
}

void ChunkPool::catch_up_header() {
    Header& own = header();
    publish(own.last_sequence, sequence_);
    publish(own.latest_checkpoint, latest_checkpoint_);
    publish(own.checkpoint, oldest_checkpoint_);
    if (own.abandoned != 0) publish(own.past_stall, own.abandoned);
    publish(own.abandoned, 0);
    if (!write_through_.is_on()) return;
    own.interrupts = shared_header().interrupts;
    write_through_.save(own, &own, own.header_size);
}

bool ChunkPool::try_to_resume() {
    stall_if_a_change_was_lost();
    if (!stalled_ || !file_.is_worth_trying()) return false;
    if (file_.size() == 0 && !move_header_to_file()) return false;
    if (has_lost_a_change() && !save_lost_changes()) return false;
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
        publish(link.copy->sequence, link.chunk->sequence);
        link.save();
    }
    catch_up_header();
    stalled_ = false;
    for (const auto& [size, chunk] : free_) write_through_.save(*chunk);
    for (Chunk* chunk : std::exchange(frozen_, {})) free_in_file(chunk);
    stall_if_a_change_was_lost();
    return true;
}

}  // namespace cuguard
