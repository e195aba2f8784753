// Reads a trace file of any released format, whose process may still be writing it.
#pragma once

#include <span>

#include "tracer/base/units.hpp"
#include "tracer/trace/merge.hpp"

namespace cuguard {

/// The bytes of a trace.
class Source {
public:
    virtual ~Source() = default;
    /// Copies what exists of a range, and returns its length.
    virtual size_t read(uint64_t offset, void* into, size_t length) const = 0;
};

/// A running process dropped chunks that had yet to be read. Reading again from the start is the cure.
struct Overtaken : InputError {
    Overtaken() : InputError("the process writes its trace faster than it can be read") {}
};

/// The header alone. Members that its format lacks are 0. Throws InputError.
format::Header read_header(const Source& source);

/// Where reading starts. Either way leads to the same state at the end.
enum class Start : uint8_t {
    oldest,             ///< with the oldest event that is kept
    latest_checkpoint,  ///< which is quicker, for whoever does not look at the events
};

/// Reads the chunks that there were when it was made. Input is untrusted: anything unusable throws InputError.
class Reader {
public:
    explicit Reader(const Source& source, Start start = Start::oldest);

    const format::Header& header() const { return header_; }
    /// Whether the file ends before its last chunk does.
    bool cut_short() const { return cut_short_; }

    /// The saved state from before the first event, followed by varint::slack spare bytes. Empty if there is none.
    std::span<const uint8_t> checkpoint() const { return saved_state_; }

    /// The rows of the board, as read_board() takes them.
    std::span<const uint8_t> board() const { return board_; }

    /// The next piece of a stack or `module` note, or null. These belong before all other events.
    const Event* next_definition() { return definitions_.next(); }
    /// The next event that ended by `until`, valid until the next call, or null.
    const Event* next(Ticks until = UINT64_MAX) { return merge_.next(until); }

    struct Located {
        uint64_t offset;
        format::Chunk chunk;
    };

private:
    size_t check_schema();
    std::map<uint32_t, std::vector<Located>> find_chunks();
    bool append_content(const Located& part, std::vector<uint8_t>& bytes) const;
    format::Positions read_checkpoint(const std::vector<Located>& chunks, uint64_t first);

    const Source& source_;
    format::Header header_;
    bool cut_short_ = false;
    std::vector<uint8_t> checkpoint_;
    std::span<const uint8_t> saved_state_;
    std::vector<uint8_t> board_;
    Merge definitions_;
    Merge merge_;
};

}  // namespace cuguard
