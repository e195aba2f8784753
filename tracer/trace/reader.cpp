#include "tracer/trace/reader.hpp"

#include <fmt/format.h>

#include "tracer/trace/archive.hpp"

namespace cuguard {

using namespace format;

namespace {

constexpr size_t largest_schema = 64 * KiB;

[[noreturn]] void damaged(std::string_view what) { throw InputError(fmt::format("it is damaged: {}", what)); }

/// A chunk's header as it is now. Throws if the chunk has been dropped since it was found.
Chunk reread(const Source& source, const Reader::Located& located) {
    Chunk now{};
    source.read(located.offset, &now, sizeof now);
    if (now.sequence != located.chunk.sequence) throw Overtaken();
    return now;
}

class FileChunks final : public LaneChunks {
public:
    FileChunks(const Source& source, std::vector<Reader::Located> chunks)
        : source_(source), chunks_(std::move(chunks)) {}

    uint64_t sequence() const override { return chunks_[current_].chunk.sequence; }
    bool has_next() const override { return current_ + 1 < chunks_.size(); }
    void move_to_next() override { ++current_; }

    Extent read(uint32_t offset, uint8_t* into, size_t length) override {
        const Reader::Located& located = chunks_[current_];
        const size_t wanted = std::min<size_t>(length, located.chunk.used - std::min(located.chunk.used, offset));
        if (wanted == 0) return {};
        const size_t got = source_.read(located.offset + sizeof(Chunk) + offset, into, wanted);
        reread(source_, located);
        return {.length = got, .cut = got < wanted};
    }

private:
    const Source& source_;
    std::vector<Reader::Located> chunks_;
    size_t current_ = 0;
};

}  // namespace

Header read_header(const Source& source) {
    Header header{};
    const size_t length = source.read(0, &header, sizeof header);
    if (header.magic != magic) throw InputError("it is not a cuguard trace");
    const size_t size = schema_offset(header.version);
    if (length < size) throw InputError("it was cut short inside its header");
    if (header.version == 0 || header.version > version) {
        throw InputError(fmt::format("it has trace format {}, and this cuguard reads formats 1 to {}; upgrade cuguard",
                                     header.version, version));
    }
    std::memset(reinterpret_cast<char*>(&header) + size, 0, sizeof header - size);

    const bool ticks_make_sense = header.tick_ns > 0 && header.tick_ns < 1e6;
    const bool schema_fits = header.schema_size <= largest_schema && header.header_size >= size + header.schema_size;
    if (!ticks_make_sense || !schema_fits) damaged("its header makes no sense");
    return header;
}

Reader::Reader(const Source& source, Start start) : source_(source), header_(read_header(source)) {
    const Dialect dialect{header_.version, check_schema()};
    auto lanes = find_chunks();
    if (read_header(source).checkpoint != header_.checkpoint) throw Overtaken();

    uint64_t checkpoint = header_.checkpoint;
    if (start == Start::latest_checkpoint) checkpoint = std::max(checkpoint, header_.latest_checkpoint);
    Positions positions;
    if (checkpoint != 0) positions = read_checkpoint(lanes[checkpoint_lane], checkpoint);
    lanes.erase(checkpoint_lane);
    for (const Located& part : lanes[board_lane]) {
        if (!append_content(part, board_)) break;
    }
    lanes.erase(board_lane);

    for (auto& [lane, chunks] : lanes) {
        const Position first_unread = positions[lane];
        std::erase_if(chunks, [&](const Located& located) { return located.chunk.sequence < first_unread.first; });
        if (chunks.empty()) continue;
        auto records = std::make_unique<FileChunks>(source, std::move(chunks));
        Merge& merge = lane == stack_lane ? definitions_ : merge_;
        merge.add(std::make_unique<Cursor>(lane, std::move(records), dialect), first_unread);
    }
}

/// Returns how many calls the writer knew. Calls are only ever added, so its list is the start of ours.
size_t Reader::check_schema() {
    static const std::string ours = schema();
    std::string theirs(header_.schema_size, '\0');
    theirs.resize(source_.read(schema_offset(header_.version), theirs.data(), theirs.size()));
    if (theirs.size() > ours.size() && theirs.starts_with(ours)) {
        throw InputError("it holds calls that only a newer cuguard knows; upgrade cuguard");
    }
    if (!ours.starts_with(theirs)) damaged("its list of calls is not cuguard's");
    cut_short_ = theirs.size() < header_.schema_size;
    return std::ranges::count(theirs, '\n');
}

/// Each lane's chunks in order. A running process takes chunks anywhere in the file while it is being searched, so
/// those that are newer than the header are left out: an earlier one of their lane may have been missed.
std::map<uint32_t, std::vector<Reader::Located>> Reader::find_chunks() {
    const uint64_t last_sequence = header_.version == 1 ? UINT64_MAX : header_.last_sequence;
    std::map<uint32_t, std::vector<Located>> lanes;
    uint64_t offset = header_.header_size;
    while (offset < header_.file_size) {
        Chunk chunk{};
        if (source_.read(offset, &chunk, sizeof chunk) < sizeof chunk) break;
        const bool size_makes_sense = chunk.size >= page && chunk.size <= largest_chunk;
        if (chunk.magic != chunk_magic || !size_makes_sense || chunk.used > chunk.capacity()) {
            damaged(fmt::format("there is no chunk at byte {}", offset));
        }
        if (chunk.sequence != 0 && chunk.sequence <= last_sequence) lanes[chunk.lane].push_back({offset, chunk});
        offset += chunk.size;
    }
    char last = 0;
    cut_short_ |= offset < header_.file_size || source_.read(offset - 1, &last, 1) == 0;

    for (auto& [lane, chunks] : lanes) {
        std::ranges::sort(chunks, {}, [](const Located& located) { return located.chunk.sequence; });
    }
    return lanes;
}

/// Appends nothing, and returns false, if the file ends inside the chunk.
bool Reader::append_content(const Located& part, std::vector<uint8_t>& bytes) const {
    const size_t had = bytes.size();
    bytes.resize(had + part.chunk.used);
    const bool is_whole =
        source_.read(part.offset + sizeof(Chunk), bytes.data() + had, part.chunk.used) == part.chunk.used;
    if (!is_whole) bytes.resize(had);
    reread(source_, part);
    return is_whole;
}

Positions Reader::read_checkpoint(const std::vector<Located>& chunks, uint64_t first) {
    const auto has_sequence = [&](const Located& part) { return part.chunk.sequence == first; };
    CheckpointLengths lengths;
    bool whole = false;
    for (auto part = std::ranges::find_if(chunks, has_sequence); part != chunks.end() && !whole; ++part) {
        append_content(*part, checkpoint_);
        const size_t length = checkpoint_.size();
        if (length < sizeof lengths) break;
        std::memcpy(&lengths, checkpoint_.data(), sizeof lengths);
        whole = lengths.positions <= length && lengths.state <= length && lengths.whole() <= length;
    }
    if (!whole && cut_short_) throw InputError("it was cut short, and its oldest calls were in the lost part");
    if (!whole) damaged("its checkpoint is incomplete");

    checkpoint_.resize(lengths.whole() + varint::slack);
    const std::span<const uint8_t> parts = std::span(checkpoint_).subspan(sizeof lengths);
    saved_state_ = parts.subspan(lengths.positions, lengths.state);
    return Loader(parts.first(lengths.positions)).take<Positions>();
}

}  // namespace cuguard
