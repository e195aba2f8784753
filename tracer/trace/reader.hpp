// Reads a trace's events in time order, from a file or from the writing process's own memory.
#pragma once

#include <memory>
#include <span>

#include "tracer/base/units.hpp"
#include "tracer/trace/format.hpp"

namespace cuguard {

/// The bytes of a trace.
class Source {
public:
    virtual ~Source() = default;
    /// Copies what exists of a range that lies in the header or in one chunk, and returns its length.
    virtual size_t read(uint64_t offset, void* into, size_t length) const = 0;
};

/// A running process dropped chunks that had yet to be read. Reading again from the start is the cure.
struct Overtaken : InputError {
    Overtaken() : InputError("the process writes its trace faster than it can be read") {}
};

struct Event {
    enum class Kind : uint8_t { call, stack, note };

    Kind kind{};
    Ticks time = 0;
    Call call;  ///< of these three, only the one that `kind` names is current
    Stack stack;
    Note note;
};

/// Takes a snapshot of the chunks when made. Input is untrusted: anything unusable throws InputError.
class Reader {
public:
    explicit Reader(const Source& source);
    ~Reader();

    const format::Header& header() const { return header_; }
    /// Whether the file ends before its last chunk does.
    bool cut_short() const { return cut_short_; }

    /// The saved State from before the first event, followed by varint::slack spare bytes. Empty if there is none.
    std::span<const uint8_t> checkpoint() const { return saved_state_; }

    /// The next event that ended by `until`, valid until the next call, or null.
    const Event* next(Ticks until = UINT64_MAX);

    /// Where each lane's first unread event lies.
    format::Positions positions();

private:
    struct Located {
        uint64_t offset;
        format::Chunk chunk;
    };
    class Cursor;

    void read_header();
    std::map<uint32_t, std::vector<Located>> find_chunks();
    void read_checkpoint(const std::vector<Located>& chunks);
    void put_back_current();

    const Source& source_;
    format::Header header_{};
    size_t known_calls_ = 0;
    bool cut_short_ = false;
    std::vector<uint8_t> checkpoint_;
    std::span<const uint8_t> saved_state_;
    format::Positions positions_;
    std::vector<std::unique_ptr<Cursor>> cursors_;
    std::vector<Cursor*> waiting_;  ///< a heap, by the time of each one's next event
    Cursor* current_ = nullptr;     ///< the one whose event was last returned
};

}  // namespace cuguard
