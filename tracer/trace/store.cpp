#include "tracer/trace/store.hpp"

#include <unistd.h>

#include "tracer/base/system.hpp"
#include "tracer/state/state.hpp"
#include "tracer/trace/archive.hpp"

namespace cuguard {

using namespace format;

namespace {

/// What a trace with no file keeps, which is enough to explain a failure.
constexpr uint64_t memory_limit = 2 * MiB;
/// How much is folded at once. The thread that does it stalls for about as long as reading this takes.
constexpr uint64_t largest_batch = MiB;

constexpr size_t whole_pages(size_t bytes) { return (bytes + page - 1) / page * page; }

}  // namespace

Store::Store(std::string path, uint64_t limit, void (*on_abandon)(int))
    : slots_(std::move(path)), limit_(limit), on_abandon_(on_abandon) {
    const std::string calls = schema();
    const size_t size = whole_pages(sizeof(Header) + calls.size());
    file_header_ = header_ = static_cast<Header*>(slots_.extend(size));
    if (header_ == nullptr) throw std::bad_alloc();
    std::ranges::copy(calls, reinterpret_cast<char*>(header_ + 1));
    const auto elapsed = static_cast<uint64_t>(static_cast<double>(clock_.now()) * clock_.tick_ns());
    const auto wall = std::chrono::system_clock::now().time_since_epoch();
    *header_ = {
        .version = version,
        .header_size = static_cast<uint32_t>(size),
        .schema_size = static_cast<uint32_t>(calls.size()),
        .pid = static_cast<uint32_t>(getpid()),
        .process_start = process_status(getpid()).value_or(ProcessStatus{}).start,
        .start_unix_ns = wall.count() - elapsed,
        .tick_ns = clock_.tick_ns(),
        .file_size = size,
    };
    std::atomic_thread_fence(std::memory_order_release);
    header_->magic = magic;
    notice_abandonment();
}

uint64_t Store::budget() const { return slots_.writes_file() ? limit_ : memory_limit; }

uint64_t Store::batch() const {
    // Writing a checkpoint costs as much as it is long, so at least that much is dropped each time.
    return std::max(std::min(budget() / 16, largest_batch), checkpoint_bytes_);
}

uint64_t Store::next_checkpoint_bytes() const {
    // An allocation that stays live takes up to three times as much room there as its record did.
    return checkpoint_bytes_ + std::min(3 * batch(), budget() / 5);
}

uint64_t Store::limit() const {
    // The old checkpoint stands until the new one is whole, and calls need room beside both.
    const uint64_t least = checkpoint_bytes_ + next_checkpoint_bytes() + std::max(checkpoint_bytes_ / 4, 4 * page);
    return (slots_.writes_file() ? 0 : slots_.file_size()) + std::max(budget(), least);
}

void Store::notice_abandonment() {
    if (slots_.error() == 0 || file_header_->abandoned != 0) return;
    publish(file_header_->abandoned, slots_.error());
    // The file stays readable as it is: its chunks are not used again, and its header stops following ours.
    free_.clear();
    if (void* copy = slots_.detach(0)) header_ = static_cast<Header*>(copy);
    if (on_abandon_ != nullptr) on_abandon_(slots_.error());
}

Chunk* Store::grow(size_t size) {
    const uint64_t offset = slots_.size();
    auto* chunk = static_cast<Chunk*>(slots_.extend(size));
    notice_abandonment();
    if (chunk == nullptr) return nullptr;
    *chunk = {.magic = chunk_magic, .size = static_cast<uint32_t>(size)};
    places_[chunk] = {chunk, offset, open};
    publish(header_->file_size, slots_.size());
    return chunk;
}

Chunk* Store::take(uint32_t lane, size_t least, size_t wanted, bool may_drop) {
    least = whole_pages(least + sizeof(Chunk) + varint::slack);
    if (least > largest_chunk) return nullptr;
    const size_t size = std::max(least, std::min({whole_pages(wanted), whole_pages(budget() / 32), largest_chunk}));

    if (may_drop) {
        uint64_t spare = limit() - std::min(limit(), slots_.size());
        for (const Chunk* chunk : free_) spare += chunk->size;
        const uint64_t needed = size + next_checkpoint_bytes();
        if (spare < needed) drop_oldest(needed - spare + batch());
    }
    const auto reusable = std::ranges::find_if(free_, [&](const Chunk* chunk) { return chunk->size >= least; });
    Chunk* chunk = reusable != free_.end() ? *reusable : nullptr;
    if (chunk != nullptr) free_.erase(reusable);
    if (chunk == nullptr) chunk = grow(size);
    if (chunk == nullptr) return nullptr;
    places_[chunk].finished = open;
    chunk->lane = lane;
    chunk->used = 0;
    publish(chunk->sequence, ++sequence_);
    return chunk;
}

Chunk* Store::exchange_chunk(uint32_t lane, Chunk* finished, size_t bytes) noexcept try {
    const Undisturbed undisturbed;
    const std::lock_guard lock(mutex_);
    // Chunks start small and double, so that neither a quiet thread nor a short run wastes the disk.
    Chunk* chunk = take(lane, bytes, finished != nullptr ? 2 * size_t{finished->size} : page, true);
    if (chunk != nullptr && finished != nullptr) {
        places_[finished].finished = clock_.now();
        slots_.rest(places_[finished].offset);
    }
    calibrate();
    return chunk;
} catch (const std::exception&) {
    return nullptr;
}

void Store::drop_oldest(uint64_t goal) {
    const bool abandoned = header_ != file_header_;
    const auto reusable = [&](const Place& place) { return !abandoned || place.offset >= slots_.file_size(); };
    std::vector<const Place*> finished;
    for (const auto& [chunk, place] : places_) {
        if (chunk->sequence != 0 && place.finished != open && reusable(place)) finished.push_back(&place);
    }
    if (finished.empty()) return;
    std::ranges::sort(finished, {}, &Place::finished);

    Ticks until = 0;
    uint64_t bytes = 0;
    for (const Place* place : finished) {
        until = place->finished;
        bytes += place->chunk->size;
        if (bytes >= goal) break;
    }

    Reader reader(slots_);
    State state(reader);
    while (const Event* event = reader.next(until)) state.apply(*event);
    const Positions positions = reader.positions();
    if (!write_checkpoint(positions, state)) return;

    for (auto& [chunk, place] : places_) {
        if (chunk->sequence == 0 || (header_ != file_header_ && place.offset < slots_.file_size())) continue;
        const auto read = positions.find(chunk->lane);
        const bool spent = chunk->lane == checkpoint_lane ? chunk->sequence < header_->checkpoint
                                                          : place.finished != open && read != positions.end() &&
                                                                std::pair(chunk->sequence, chunk->used) <= read->second;
        if (!spent) continue;
        publish(chunk->sequence, 0);
        free_.push_back(chunk);
    }
}

bool Store::write_checkpoint(const Positions& positions, const State& state) {
    Saver saver;
    saver(positions);
    uint64_t sizes[2] = {saver.bytes().size(), 0};
    saver(state);
    sizes[1] = saver.bytes().size() - sizes[0];

    const uint64_t first = sequence_ + 1;
    uint64_t taken = 0;
    for (std::span<const uint8_t> rest = saver.bytes(); !rest.empty();) {
        Chunk* chunk = take(checkpoint_lane, 0, rest.size() + page, false);
        if (chunk == nullptr) return false;
        const size_t lead = taken == 0 ? sizeof sizes : 0;
        const size_t length = std::min(rest.size(), chunk->capacity() - lead);
        std::memcpy(chunk->records(), sizes, lead);
        std::memcpy(chunk->records() + lead, rest.data(), length);
        publish(chunk->used, static_cast<uint32_t>(lead + length));
        slots_.rest(places_[chunk].offset);
        rest = rest.subspan(length);
        taken += chunk->size;
    }
    checkpoint_bytes_ = taken;
    publish(header_->checkpoint, first);
    return true;
}

State Store::fold() {
    const std::lock_guard lock(mutex_);
    Reader reader(slots_);
    State state(reader);
    while (const Event* event = reader.next()) state.apply(*event);
    state.process.header.ending = file_header_->ending;
    state.process.header.ending_code = file_header_->ending_code;
    return state;
}

void Store::record_ending(int status) {
    calibrate();
    file_header_->ending_code = status;
    publish(file_header_->ending, Ending::exited);
}

}  // namespace cuguard
