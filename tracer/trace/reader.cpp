#include "tracer/trace/reader.hpp"

#include <fmt/format.h>

#include "tracer/trace/archive.hpp"

namespace cuguard {

using namespace format;

namespace {

constexpr size_t largest_schema = 64 * KiB;

[[noreturn]] void damaged(std::string_view what) { throw InputError(fmt::format("it is damaged: {}", what)); }

}  // namespace

/// Decodes one lane, a chunk at a time.
class Reader::Cursor {
public:
    Cursor(const Reader& reader, std::vector<Located> chunks) : reader_(reader), chunks_(std::move(chunks)) {}

    Event event;

    static bool later(const Cursor* a, const Cursor* b) { return a->event.time > b->event.time; }
    uint32_t lane() const { return chunks_.front().chunk.lane; }
    std::pair<uint64_t, uint32_t> position() const { return {chunks_[loaded_ - 1].chunk.sequence, offset_}; }

    /// Decodes the next event. False at the lane's end.
    bool advance() {
        for (;;) {
            offset_ = static_cast<uint32_t>(next_ - buffer_.data());
            if (next_ == end_) {
                if (!load_chunk()) return false;
                continue;
            }
            const uint8_t tag = *next_++;
            const bool whole = tag < reader_.known_calls_ ? decode_call(tag) : decode_other(tag);
            if (!whole) [[unlikely]] {
                if (!partial_) damaged("a record overruns its chunk");
                next_ = end_;
            } else if (tag != place_tag) [[likely]] {
                return true;
            }
        }
    }

private:
    bool load_chunk() {
        if (loaded_ == chunks_.size()) {
            std::vector<uint8_t>().swap(buffer_);
            return false;
        }
        const auto& [offset, chunk] = chunks_[loaded_++];
        // The padding lets a record be decoded first and checked against the end afterwards.
        buffer_.resize(chunk.used + longest_call + varint::slack);
        const size_t length = reader_.source_.read(offset + sizeof(Chunk), buffer_.data(), chunk.used);
        Chunk now{};
        reader_.source_.read(offset, &now, sizeof now);
        if (now.sequence != chunk.sequence) throw Overtaken();
        partial_ = length < chunk.used;
        next_ = buffer_.data();
        end_ = next_ + length;
        pointers_ = {};
        return true;
    }

    bool decode_call(uint8_t id) {
        const uint8_t* in = next_;
        Call& call = event.call;
        const uint8_t parts = *in++;
        event.kind = Event::Kind::call;
        call.id = static_cast<CallId>(id);
        call.end = event.time += varint::get(in);
        call.start = call.end - std::min(call.end, varint::get(in));
        call.depth = parts & depth_mask;
        if (call.depth == depth_mask) call.depth = static_cast<uint8_t>(varint::get(in));
        call.flags = parts & has_flags ? static_cast<uint8_t>(varint::get(in)) : 0;
        if (parts & has_layered) call.flags |= Call::layered;
        call.status = parts & has_status ? static_cast<int>(varint::unzigzag(varint::get(in))) : 0;
        call.stack = parts & has_stack ? static_cast<uint32_t>(varint::get(in)) : 0;
        call.memory = parts & has_memory ? Memory{varint::get(in), varint::get(in) - 1, varint::get(in) - 1} : Memory{};
        uint64_t* value = call.values.data();
        for (const auto& column : call.info().fields()) {
            const uint64_t raw = varint::get(in);
            *value++ = column.encoding == Encoding::pointer ? pointers_.decode(column.role, raw)
                       : column.encoding == Encoding::size  ? raw
                                                            : varint::unzigzag(raw);
        }
        next_ = in;
        return in <= end_;
    }

    bool decode_other(uint8_t tag) {
        if (tag == place_tag) {
            event.time = varint::get(next_);
            event.call.place = {static_cast<uint32_t>(varint::get(next_)),
                                static_cast<int>(varint::unzigzag(varint::get(next_))), varint::get(next_)};
            return next_ <= end_;
        }
        if (tag != stack_tag && tag != note_tag) damaged("a record is of no known kind");
        event.time += varint::get(next_);
        const uint64_t length = varint::get(next_);
        if (next_ > end_ || length > static_cast<size_t>(end_ - next_)) return false;
        Loader loader({next_, length});
        next_ += length;
        if (tag == stack_tag) {
            event.kind = Event::Kind::stack;
            (event.stack = {}).archive(loader);
        } else {
            event.kind = Event::Kind::note;
            (event.note = {}).archive(loader);
            event.note.time = event.time;
            event.note.thread = event.call.place.thread;
        }
        return true;
    }

    const Reader& reader_;
    std::vector<Located> chunks_;
    size_t loaded_ = 0;
    std::vector<uint8_t> buffer_;
    const uint8_t* next_ = nullptr;
    const uint8_t* end_ = nullptr;
    uint32_t offset_ = 0;
    bool partial_ = false;
    PointerHistory pointers_;
};

Reader::Reader(const Source& source) : source_(source) {
    read_header();
    auto lanes = find_chunks();
    Header now = header_;
    source_.read(0, &now, sizeof now);
    if (now.checkpoint != header_.checkpoint) throw Overtaken();
    if (header_.checkpoint != 0) read_checkpoint(lanes[checkpoint_lane]);
    lanes.erase(checkpoint_lane);

    for (auto& [lane, chunks] : lanes) {
        const auto start = positions_[lane];
        std::erase_if(chunks, [&](const Located& located) { return located.chunk.sequence < start.first; });
        if (chunks.empty()) continue;
        Cursor& cursor = *cursors_.emplace_back(std::make_unique<Cursor>(*this, std::move(chunks)));
        bool more = cursor.advance();
        while (more && cursor.position() < start) more = cursor.advance();
        if (more) waiting_.push_back(&cursor);
    }
    std::ranges::make_heap(waiting_, Cursor::later);
}

Reader::~Reader() = default;

void Reader::read_header() {
    const size_t length = source_.read(0, &header_, sizeof header_);
    if (header_.magic != magic) throw InputError("it is not a cuguard trace");
    if (length < sizeof header_) throw InputError("it was cut short inside its header");
    if (header_.version != version) {
        throw InputError(fmt::format("it has trace format {}, and this cuguard reads format {}; upgrade cuguard",
                                     header_.version, version));
    }
    const bool ticks_make_sense = header_.tick_ns > 0 && header_.tick_ns < 1e6;
    if (header_.schema_size > largest_schema || header_.header_size < sizeof header_ + header_.schema_size ||
        !ticks_make_sense) {
        damaged("its header makes no sense");
    }
    static const std::string& ours = *new std::string(schema());
    std::string theirs(header_.schema_size, '\0');
    theirs.resize(source_.read(sizeof header_, theirs.data(), theirs.size()));
    if (theirs.size() > ours.size() && theirs.starts_with(ours)) {
        throw InputError("it holds calls that only a newer cuguard knows; upgrade cuguard");
    }
    if (!ours.starts_with(theirs)) damaged("its list of calls is not cuguard's");
    known_calls_ = std::ranges::count(theirs, '\n');
    cut_short_ = theirs.size() < header_.schema_size;
}

std::map<uint32_t, std::vector<Reader::Located>> Reader::find_chunks() {
    std::map<uint32_t, std::vector<Located>> lanes;
    for (uint64_t offset = header_.header_size; offset < header_.file_size;) {
        Chunk chunk{};
        if (source_.read(offset, &chunk, sizeof chunk) < sizeof chunk) {
            cut_short_ = true;
            break;
        }
        if (chunk.magic != chunk_magic || chunk.size < page || chunk.size > largest_chunk ||
            chunk.used > chunk.capacity()) {
            damaged(fmt::format("there is no chunk at byte {}", offset));
        }
        if (chunk.sequence != 0) lanes[chunk.lane].push_back({offset, chunk});
        offset += chunk.size;
        if (char last = 0; offset >= header_.file_size && source_.read(offset - 1, &last, 1) == 0) cut_short_ = true;
    }
    for (auto& [lane, chunks] : lanes) {
        std::ranges::sort(chunks, {}, [](const Located& located) { return located.chunk.sequence; });
    }
    return lanes;
}

void Reader::read_checkpoint(const std::vector<Located>& chunks) {
    uint64_t sequence = header_.checkpoint;
    for (const auto& [offset, chunk] : chunks) {
        if (chunk.sequence != sequence) continue;
        const size_t had = checkpoint_.size();
        checkpoint_.resize(had + chunk.used);
        checkpoint_.resize(had + source_.read(offset + sizeof(Chunk), checkpoint_.data() + had, chunk.used));
        Chunk now{};
        source_.read(offset, &now, sizeof now);
        if (now.sequence != sequence++) throw Overtaken();
    }
    const size_t length = checkpoint_.size();
    checkpoint_.resize(length + varint::slack);
    uint64_t sizes[2]{};  // of the positions and of the state
    std::memcpy(sizes, checkpoint_.data(), sizeof sizes);
    if (length < sizeof sizes || sizes[0] > length || sizes[1] > length ||
        sizeof sizes + sizes[0] + sizes[1] > length) {
        if (cut_short_) throw InputError("it was cut short, and its oldest calls were in the lost part");
        damaged("its checkpoint is incomplete");
    }
    Loader({checkpoint_.data() + sizeof sizes, sizes[0]})(positions_);
    saved_state_ = {checkpoint_.data() + sizeof sizes + sizes[0], sizes[1]};
}

void Reader::put_back_current() {
    waiting_.push_back(std::exchange(current_, nullptr));
    std::ranges::push_heap(waiting_, Cursor::later);
}

const Event* Reader::next(Ticks until) {
    if (current_ != nullptr) {
        if (!current_->advance()) {
            current_ = nullptr;
        } else if (current_->event.time <= until && (waiting_.empty() || !Cursor::later(current_, waiting_[0]))) {
            return &current_->event;
        } else {
            put_back_current();
        }
    }
    if (waiting_.empty() || waiting_[0]->event.time > until) return nullptr;
    std::ranges::pop_heap(waiting_, Cursor::later);
    current_ = waiting_.back();
    waiting_.pop_back();
    return &current_->event;
}

Positions Reader::positions() {
    if (current_ != nullptr && current_->advance()) put_back_current();
    current_ = nullptr;
    for (const auto& cursor : cursors_) positions_[cursor->lane()] = cursor->position();
    return positions_;
}

}  // namespace cuguard
