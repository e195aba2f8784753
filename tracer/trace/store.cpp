#include "tracer/trace/store.hpp"

#include <unistd.h>

#include <cassert>

#include "tracer/base/settings.hpp"
#include "tracer/base/system.hpp"
#include "tracer/trace/archive.hpp"

namespace cuguard {

using namespace format;

namespace {

/// What a trace keeps while it has no file to grow into, which is enough to explain a failure.
constexpr uint64_t memory_limit = 2 * MiB;
/// The most records between two checkpoints, unless those are large. It is what `run` reads after a failed job.
constexpr uint64_t longest_stretch = 4 * MiB;
/// The most room that is kept for the chunks that other lanes may ask for while a checkpoint is on its way.
constexpr uint64_t largest_cushion = 8 * MiB;

Header first_header(const Clock& clock) {
    const auto elapsed = static_cast<uint64_t>(static_cast<double>(clock.now()) * clock.tick_ns());
    const auto wall = std::chrono::system_clock::now().time_since_epoch();
    return {
        .pid = static_cast<uint32_t>(getpid()),
        .process_start = process_status(getpid()).value_or(ProcessStatus{}).start,
        .start_unix_ns = wall.count() - elapsed,
        .tick_ns = clock.tick_ns(),
    };
}

uint64_t bytes_of(const std::vector<Link*>& links) {
    uint64_t bytes = 0;
    for (const Link* link : links) bytes += link->chunk->size;
    return bytes;
}

}  // namespace

Store::Store(GrowingFile::Maker maker, uint64_t limit, Complain complain)
    : limit_(limit), complain_(std::move(complain)), pool_(std::move(maker), first_header(clock_)) {
    update_pressure();
    complain_if_stalled(false);
}

std::string Store::path() {
    const std::lock_guard lock(mutex_);
    return pool_.file().path();
}

uint64_t Store::budget() const {
    if (pool_.is_stalled()) return memory_limit;
    return std::min(limit_, std::max(pool_.file().fair_size(), smallest_trace));
}

/// Writing a checkpoint takes time, so a large one must make up for it by dropping much.
uint64_t Store::stretch() const { return std::max(std::min(budget() / 16, longest_stretch), checkpoint_bytes_ / 2); }

uint64_t Store::bytes_in_use() const {
    return pool_.header().header_size + pool_.bytes_in_file() + pool_.bytes_in_memory();
}

uint64_t Store::capacity() const {
    // A checkpoint stands until the next is whole, and calls need room beside both.
    const uint64_t kept = pool_.header().header_size + permanent_bytes_;
    const uint64_t least = kept + 2 * checkpoint_bytes_ + 3 * stretch();
    if (pool_.is_stalled()) return pool_.bytes_in_file() + std::max(budget(), least);
    return std::max({budget(), least, pool_.file().size()});
}

void Store::update_pressure() {
    const uint64_t needed_now = bytes_in_use() - needless_bytes_ - bytes_of(draft_.links) + checkpoint_bytes_;
    const uint64_t margin = stretch() + std::min(capacity() / 8, largest_cushion);
    if (needed_now + margin / 2 > capacity()) {
        pressure_ = Pressure::urgent;
    } else if (needed_now + margin > capacity()) {
        pressure_ = Pressure::tight;
    } else {
        pressure_ = Pressure::none;
    }
    stretch_ = stretch();
    stalled_ = pool_.is_stalled() && pool_.file().is_worth_trying();
}

void Store::drop_oldest() {
    const Checkpoint next = std::move(queue_.front());
    queue_.pop_front();
    oldest_checkpoint_ = next.sequence;
    // The header changes first, so that the file is whole at every instant.
    pool_.publish_checkpoints(oldest_checkpoint_, latest_checkpoint_);
    needless_bytes_ -= bytes_of(next.needless);
    for (Link* link : next.needless) pool_.give_back(*link);
}

Link* Store::take(uint32_t lane, size_t bytes, size_t wanted) {
    const size_t least = whole_pages(bytes + sizeof(Chunk) + varint::slack);
    if (least > largest_chunk) return nullptr;
    const size_t size = std::max(least, std::min({whole_pages(wanted), whole_pages(capacity() / 32), largest_chunk}));

    const auto would_pass_the_limit = [&] {
        if (pool_.is_stalled()) return bytes_in_use() + size > capacity();
        return !pool_.has_spare_chunk(least) && pool_.file().size() + size > capacity();
    };
    while (!queue_.empty() && would_pass_the_limit()) drop_oldest();
    return pool_.take(lane, least, size);
}

const Link* Store::next_chunk(uint32_t lane, Chain*& chain, size_t bytes, std::atomic<uint8_t*>& stop) noexcept try {
    std::unique_lock lock(mutex_);
    Link* finished = chain != nullptr ? chain->newest : nullptr;
    if (finished != nullptr) finished->save();
    // Chunks start small and double, so that neither a quiet thread nor a short run wastes the disk.
    Link* fresh = take(lane, bytes, finished != nullptr ? 2 * size_t{finished->chunk->size} : page);
    if (fresh == nullptr) return nullptr;

    if (finished == nullptr) {
        chain = &chains_.emplace_back(Chain{lane, fresh, newest_chain(), fresh, fresh, &stop});
        newest_chain_.store(chain, std::memory_order_release);
    } else {
        if (lane != board_lane) finished->rest();
        finished->next.store(fresh, std::memory_order_release);
        chain->newest = fresh;
    }
    if (lane == stack_lane || lane == board_lane) permanent_bytes_ += fresh->chunk->size;
    update_pressure();
    calibrate();
    const bool stalled = pool_.is_stalled();
    lock.unlock();

    if (stalled) complain_if_stalled(false);
    return fresh;
} catch (const std::exception&) {
    return nullptr;
}

void Store::save_in_full(const Chain& chain) {
    const std::lock_guard lock(mutex_);
    for (const Link* link = chain.start; link != nullptr; link = link->next)
        link->save(WriteThrough::Change::rewritten);
}

void Store::pace() noexcept {
    if (stalled_.load(std::memory_order_relaxed) || pool_.has_lost_a_change()) secure(false);
    if (keeper_ != nullptr) keeper_->take_turn();
}

void Store::resume_if_possible() {
    if (pool_.try_to_resume()) {
        for (const Chain& chain : chains_) chain.stop->store(nullptr);
    }
    update_pressure();
}

void Store::secure(bool last_chance) noexcept try {
    {
        const std::lock_guard lock(mutex_);
        resume_if_possible();
        pool_.update_copies();
    }
    complain_if_stalled(last_chance);
} catch (const std::exception&) {
    return;
}

/// A job that goes well is told nothing, unless its trace could never be begun, for a reason that will not pass.
void Store::complain_if_stalled(bool last_chance) {
    std::unique_lock lock(mutex_);
    const GrowingFile& file = pool_.file();
    const bool is_final = last_chance || (file.path().empty() && !file.is_worth_trying() && file.error() != EFBIG);
    if (!pool_.is_stalled() || file.error() == 0 || !is_final || std::exchange(has_complained_, true)) return;
    const std::string complaint = file.complaint();
    lock.unlock();
    if (complain_) complain_(complaint);
}

uint64_t Store::expect_checkpoint(uint64_t bytes) {
    if (checkpoint_bytes_.exchange(whole_pages(bytes)) != whole_pages(bytes)) {
        const std::lock_guard lock(mutex_);
        update_pressure();
    }
    return stretch_;
}

void Store::append_to_draft(std::span<const uint8_t> bytes) {
    while (!bytes.empty() && !draft_.failed) {
        if (draft_.links.empty() || draft_.links.back()->chunk->used == draft_.links.back()->chunk->capacity() ||
            draft_.links.back()->retired) {
            if (!draft_.links.empty()) draft_.links.back()->rest();
            const uint64_t expected = checkpoint_bytes_ - std::min<uint64_t>(checkpoint_bytes_, draft_.bytes);
            Link* link = take(checkpoint_lane, 0, std::max<uint64_t>(expected, bytes.size()));
            draft_.failed = link == nullptr;
            if (draft_.failed) return;
            draft_.links.push_back(link);
        }
        Chunk& chunk = *draft_.links.back()->chunk;
        const size_t length = std::min(bytes.size(), chunk.capacity() - chunk.used);
        std::memcpy(chunk.records() + chunk.used, bytes.data(), length);
        publish(chunk.used, static_cast<uint32_t>(chunk.used + length));
        if (draft_.links.back()->needs_saving()) draft_.links.back()->save();
        draft_.bytes += length;
        bytes = bytes.subspan(length);
    }
}

void Store::begin_checkpoint(Positions positions) {
    positions.erase(stack_lane);
    Saver saver;
    saver(positions);

    const std::lock_guard lock(mutex_);
    // An earlier one may have been given up for lack of memory.
    for (Link* link : draft_.links) pool_.give_back(*link);
    draft_ = {.positions = std::move(positions), .lengths = {.positions = saver.bytes().size()}};
    const std::array<uint8_t, sizeof(CheckpointLengths)> to_be_filled_in{};
    append_to_draft(to_be_filled_in);
    append_to_draft(saver.bytes());
}

void Store::add_to_checkpoint(std::span<const uint8_t> state) {
    const std::lock_guard lock(mutex_);
    append_to_draft(state);
    draft_.lengths.state += state.size();
}

std::vector<Link*> Store::detach_chunks_before(const Positions& positions) {
    std::vector<Link*> detached;
    for (Chain& chain : chains_) {
        const auto position = positions.find(chain.lane);
        while (position != positions.end() && chain.oldest->chunk->sequence < position->second.first) {
            assert(chain.oldest != chain.newest);
            detached.push_back(std::exchange(chain.oldest, chain.oldest->next));
        }
    }
    return detached;
}

void Store::end_checkpoint() {
    const std::lock_guard lock(mutex_);
    if (draft_.failed) return;
    const Link& first = *draft_.links.front();
    std::memcpy(first.chunk->records(), &draft_.lengths, sizeof draft_.lengths);
    first.save(WriteThrough::Change::rewritten);
    draft_.links.back()->rest();

    Checkpoint checkpoint{first.chunk->sequence, detach_chunks_before(draft_.positions)};
    for (Link* link : std::exchange(latest_checkpoints_links_, std::move(draft_.links))) {
        checkpoint.needless.push_back(link);
    }
    draft_ = {};
    needless_bytes_ += bytes_of(checkpoint.needless);
    latest_checkpoint_ = checkpoint.sequence;
    queue_.push_back(std::move(checkpoint));
    pool_.publish_checkpoints(oldest_checkpoint_, latest_checkpoint_);
    update_pressure();
}

Header Store::header() const {
    const Header& shared = pool_.header();
    return {.version = version,
            .pid = shared.pid,
            .process_start = shared.process_start,
            .start_unix_ns = shared.start_unix_ns,
            .tick_ns = observe(shared.tick_ns),
            .ending = observe(shared.ending),
            .ending_code = observe(shared.ending_code),
            .has_failure = observe(shared.has_failure)};
}

void Store::record_ending(int status) {
    calibrate();
    pool_.set(&Header::ending_code, status);
    pool_.set(&Header::ending, Ending::exited);
}

void Store::count_open_creates(int change) {
    uint32_t& count = pool_.header().open_creates;
    std::atomic_ref(count).fetch_add(change);
    pool_.save_field(&count, sizeof count);
}

}  // namespace cuguard
