// Decodes one lane's records, from a file or from the memory of the process that is writing them.
#pragma once

#include <memory>

#include "tracer/trace/format.hpp"
#include "tracer/trace/pools.hpp"
#include "tracer/trace/stack_tree.hpp"

namespace cuguard {

class Loader;

struct Event {
    enum class Kind : uint8_t {
        call,
        note,
        stack_piece,
        whole_stack,  ///< only in format 1
        pool_sample,
        pool_snapshot,
        tensor,
    };

    Kind kind{};
    Ticks time = 0;

    // Of these, only the one that `kind` names is current.
    Call call;
    Note note;
    StackPiece piece;
    Stack stack;
    PoolSample sample;
    PoolSnapshot snapshot;
    TensorChange tensor;
};

/// Loads the members of a stack of format 1, which spelt each one out.
void load_whole_stack(Loader& loader, Stack& stack);

/// One lane's chunks, in order. It starts at the first.
class LaneChunks {
public:
    struct Extent {
        size_t length = 0;
        bool cut = false;  ///< the file ends inside these records
    };

    virtual ~LaneChunks() = default;

    virtual uint64_t sequence() const = 0;
    /// Copies as much of a range of the current chunk's records as has been written.
    virtual Extent read(uint32_t offset, uint8_t* into, size_t length) = 0;
    /// Once this is true, the current chunk gets no more records.
    virtual bool has_next() const = 0;
    virtual void move_to_next() = 0;
};

/// What a reader must know of the writer in order to decode its records.
struct Dialect {
    uint32_t version = format::version;
    size_t known_calls = call_count;
};

class Cursor {
public:
    Cursor(uint32_t lane, std::unique_ptr<LaneChunks> chunks, Dialect dialect);

    /// Decodes the next event into `event`. False if there is none yet; a lane that is being written may get more.
    /// Throws InputError.
    bool advance();

    uint32_t lane() const { return lane_; }
    /// Where `event` lies or, if advance() found none, where the next will.
    format::Position position() const { return {chunks_->sequence(), event_offset_}; }
    /// How many bytes of records lie before that.
    uint64_t progress() const { return earlier_chunks_bytes_ + event_offset_; }

    Event event;

private:
    enum class Decoded : uint8_t { event, no_event, overrun };

    uint32_t offset_of(const uint8_t* at) const { return window_offset_ + static_cast<uint32_t>(at - window_.data()); }
    void load_window(uint32_t offset, size_t length);
    bool refill();
    Decoded decode_call(uint8_t id);
    Decoded decode_other(uint8_t tag);
    Decoded decode_place();
    Decoded decode_tensor();
    void decode_body(uint8_t tag, Loader body);

    uint32_t lane_;
    std::unique_ptr<LaneChunks> chunks_;
    Dialect dialect_;
    format::PointerHistory pointers_;
    uint32_t event_offset_ = 0;
    uint64_t earlier_chunks_bytes_ = 0;

    // A copy of a part of the current chunk. Padding follows it, so that a record can be decoded first and checked
    // against the end afterwards.
    std::vector<uint8_t> window_;
    uint32_t window_offset_ = 0;
    const uint8_t* next_ = nullptr;
    const uint8_t* end_ = nullptr;
    const uint8_t* refill_at_ = nullptr;  ///< a call that starts from here on might not be whole in the window
    bool cut_ = false;
};

}  // namespace cuguard
