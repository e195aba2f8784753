#include "tracer/trace/cursor.hpp"

#include "tracer/trace/archive.hpp"

namespace cuguard {

using namespace format;

namespace {

/// The window starts small, since most lanes hold little, and doubles while there is more to read.
constexpr size_t smallest_window = 2 * KiB;
constexpr size_t largest_window = 64 * KiB;
constexpr size_t padding = longest_call + varint::slack;

}  // namespace

void load_whole_stack(Loader& loader, Stack& stack) {
    stack = {};
    loader(stack.id);
    loader.list(stack.native, [](Loader& io, NativeFrame& frame) { io(frame.module, frame.offset); });
    loader.list(stack.python, [](Loader& io, PythonFrame& frame) { io(frame.file, frame.function, frame.line); });
    loader(stack.thread_name);
}

Cursor::Cursor(uint32_t lane, std::unique_ptr<LaneChunks> chunks, Dialect dialect)
    : lane_(lane), chunks_(std::move(chunks)), dialect_(dialect), window_(smallest_window + padding) {
    next_ = end_ = refill_at_ = window_.data();
}

void Cursor::load_window(uint32_t offset, size_t length) {
    if (length + padding > window_.size()) window_.resize(length + padding);
    window_offset_ = offset;
    next_ = end_ = refill_at_ = window_.data();
    const LaneChunks::Extent got = chunks_->read(offset, window_.data(), length);
    cut_ = got.cut;
    end_ += got.length;
    refill_at_ = got.length == length ? end_ - longest_call : end_;
}

/// Moves the window up to the next record, in this chunk or a later one. False if there is none.
bool Cursor::refill() {
    const size_t had = window_.size() - padding;
    const bool was_full = refill_at_ != end_;
    const size_t length = std::min(was_full ? 2 * had : had, largest_window);
    uint32_t offset = offset_of(next_);
    for (;;) {
        // This must be known first, or records that are added between the read and the question would be skipped.
        const bool finished = chunks_->has_next();
        load_window(offset, length);
        if (next_ != end_) return true;
        if (!finished) return false;
        chunks_->move_to_next();
        earlier_chunks_bytes_ += std::exchange(offset, 0);
        pointers_ = {};
    }
}

bool Cursor::advance() {
    for (;;) {
        const bool has_record = next_ < refill_at_ || refill();
        event_offset_ = offset_of(next_);
        if (!has_record) return false;
        const uint8_t tag = *next_++;
        const Decoded decoded = tag < dialect_.known_calls ? decode_call(tag) : decode_other(tag);
        if (decoded == Decoded::event) [[likely]] {
            return true;
        }
        if (decoded == Decoded::overrun) {
            if (!cut_) throw InputError("it is damaged: a record overruns its chunk");
            next_ = end_;
        }
    }
}

Cursor::Decoded Cursor::decode_call(uint8_t id) {
    const uint8_t* in = next_;
    Call& call = event.call;
    const uint8_t parts = *in++;
    event.kind = Event::Kind::call;
    event.time += varint::get(in);
    call.id = static_cast<CallId>(id);
    call.end = event.time;
    call.start = call.end - std::min(call.end, varint::get(in));

    call.depth = parts & depth_mask;
    call.flags = 0;
    call.status = 0;
    call.stack = 0;
    call.memory = {};
    if (call.depth == depth_mask) call.depth = static_cast<uint8_t>(varint::get(in));
    if (parts & has_flags) call.flags = static_cast<uint8_t>(varint::get(in));
    if (parts & has_layered) call.flags |= Call::layered;
    if (parts & has_status) call.status = static_cast<int>(varint::unzigzag(varint::get(in)));
    if (parts & has_stack) call.stack = static_cast<uint32_t>(varint::get(in));
    if (parts & has_memory) call.memory = {varint::get(in), varint::get(in) - 1, varint::get(in) - 1};

    uint64_t* value = call.values.data();
    for (const auto& column : call.info().fields()) {
        uint64_t number = varint::get(in);
        if (column.encoding == Encoding::pointer) {
            number = pointers_.decode(column.role, number);
        } else if (column.encoding == Encoding::integer) {
            number = varint::unzigzag(number);
        }
        *value++ = number;
    }
    next_ = in;
    return in <= end_ ? Decoded::event : Decoded::overrun;
}

Cursor::Decoded Cursor::decode_place() {
    Place& place = event.call.place;
    event.time = varint::get(next_);
    place.thread = static_cast<uint32_t>(varint::get(next_));
    place.device = static_cast<int>(varint::unzigzag(varint::get(next_)));
    place.context = varint::get(next_);
    return next_ <= end_ ? Decoded::no_event : Decoded::overrun;
}

Cursor::Decoded Cursor::decode_tensor() {
    event.kind = Event::Kind::tensor;
    event.time += varint::get(next_);
    event.tensor.pool = static_cast<uint32_t>(varint::get(next_));
    event.tensor.address = pointers_.decode(Role::address, varint::get(next_));
    event.tensor.bytes = varint::unzigzag(varint::get(next_));
    event.tensor.stack = static_cast<uint32_t>(varint::get(next_));
    return next_ <= end_ ? Decoded::event : Decoded::overrun;
}

Cursor::Decoded Cursor::decode_other(uint8_t tag) {
    if (tag == place_tag) return decode_place();
    if (tag == tensor_tag) return decode_tensor();
    if (tag < tensor_tag) throw InputError("it is damaged: a record is of no known kind");

    event.time += varint::get(next_);
    const uint64_t length = varint::get(next_);
    if (next_ > end_ || length > largest_chunk) return Decoded::overrun;
    if (length > static_cast<size_t>(end_ - next_)) load_window(offset_of(next_), length + smallest_window);
    if (length > static_cast<size_t>(end_ - next_)) return Decoded::overrun;
    decode_body(tag, Loader({next_, length}));
    next_ += length;
    return Decoded::event;
}

void Cursor::decode_body(uint8_t tag, Loader body) {
    if (tag == note_tag) {
        event.kind = Event::Kind::note;
        event.note = {};
        event.note.archive(body);
        event.note.time = event.time;
        event.note.thread = event.call.place.thread;
    } else if (tag == sample_tag) {
        event.kind = Event::Kind::pool_sample;
        event.sample = {};
        event.sample.archive(body);
    } else if (tag == snapshot_tag) {
        event.kind = Event::Kind::pool_snapshot;
        event.snapshot = {};
        event.snapshot.archive(body);
    } else if (dialect_.version == 1) {
        event.kind = Event::Kind::whole_stack;
        load_whole_stack(body, event.stack);
    } else {
        event.kind = Event::Kind::stack_piece;
        event.piece = {};
        event.piece.archive(body);
    }
}

}  // namespace cuguard
