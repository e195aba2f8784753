#include "tracer/trace/live_reader.hpp"

namespace cuguard {
namespace {

/// The store gives back only chunks that a checkpoint has passed, so never the one that is being read.
class LiveChunks final : public LaneChunks {
public:
    explicit LiveChunks(const Link& first) : link_(&first) {}

    uint64_t sequence() const override { return link_->chunk->sequence; }
    bool has_next() const override { return link_->next.load(std::memory_order_acquire) != nullptr; }

    void move_to_next() override {
        link_->rest();
        link_ = link_->next.load(std::memory_order_acquire);
    }

    Extent read(uint32_t offset, uint8_t* into, size_t length) override {
        length = std::min<size_t>(length, format::observe(link_->chunk->used) - offset);
        std::memcpy(into, link_->chunk->records() + offset, length);
        return {.length = length};
    }

private:
    const Link* link_;
};

}  // namespace

Ticks LiveReader::horizon() const {
    const Ticks now = store_.clock().now();
    // The processor must not look at a lane before it has read its counter.
    static constinit std::atomic<uint32_t> barrier = 0;
    ++barrier;
    return now;
}

void LiveReader::begin_pass() {
    const Chain* newest = store_.newest_chain();
    for (const Chain* chain = newest; chain != newest_known_; chain = chain->older) {
        if (chain->lane == format::board_lane || merge_.has_lane(chain->lane)) continue;
        merge_.add(std::make_unique<Cursor>(chain->lane, std::make_unique<LiveChunks>(*chain->start), Dialect{}));
    }
    newest_known_ = newest;
    merge_.poll();
}

}  // namespace cuguard
