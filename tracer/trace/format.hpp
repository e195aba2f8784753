// The layout of a trace file, which docs/trace-format.md specifies.
#pragma once

#include <atomic>
#include <bit>
#include <map>
#include <string>

#include "tracer/trace/events.hpp"
#include "tracer/trace/varint.hpp"

namespace cuguard::format {

/// The format that is written. Every one from 1 on is read.
constexpr uint32_t version = 2;
constexpr std::array<char, 8> magic = {'c', 'u', 'g', 'u', 'a', 'r', 'd', '\x1a'};
constexpr std::string_view extension = ".trace";

constexpr size_t page = 4096;
constexpr size_t largest_chunk = 128 * page;

enum class Ending : uint32_t { none, exited, signalled };

/// The start of the file. The schema follows, and the first chunk lies at `header_size`.
struct Header {
    std::array<char, 8> magic;
    uint32_t version;
    uint32_t header_size;
    uint32_t schema_size;
    uint32_t pid;
    uint64_t process_start;  ///< the kernel's start time for the pid, which tells it from a later holder
    uint64_t start_unix_ns;
    double tick_ns;
    uint64_t file_size;   ///< where the last chunk ends
    uint64_t checkpoint;  ///< the sequence number of the first chunk of the oldest checkpoint, or 0
    Ending ending;
    int32_t ending_code;  ///< the exit status or the signal
    uint32_t abandoned;   ///< the errno that keeps the file from growing, or 0
    uint32_t interrupts;  ///< raised by `cuguard run` when the job is asked to end

    // Format 1's header ends here.
    uint64_t latest_checkpoint;
    uint64_t last_sequence;  ///< of the newest chunk
    uint32_t has_failure;    ///< 1 once anything has been recorded that a verdict could be about
    uint32_t open_creates;   ///< how many creates have yet to return
    uint32_t past_stall;     ///< the errno that once kept the file from growing, and no longer does; or 0
    uint32_t unused[5];

    /// Whether there could be anything to explain. If not, the trace need not be read.
    bool may_have_verdicts() const { return version == 1 || has_failure != 0 || open_creates != 0; }
};
static_assert(sizeof(Header) == 128);

constexpr size_t schema_offset(uint32_t of_version) { return of_version == 1 ? 80 : sizeof(Header); }

constexpr uint32_t chunk_magic = 0x6b6e6863;  // "chnk"
constexpr uint32_t checkpoint_lane = UINT32_MAX;
/// Holds the stacks and their modules. It is never dropped, and is read before all others.
constexpr uint32_t stack_lane = UINT32_MAX - 1;
/// Holds what `cuguard run` adds once the process has gone.
constexpr uint32_t afterword_lane = UINT32_MAX - 2;
/// Holds rows that are changed in place, and no records: see board.hpp. It is never dropped.
constexpr uint32_t board_lane = UINT32_MAX - 3;

/// A run of records from one lane. A lane has one writing thread at a time.
struct Chunk {
    uint32_t magic;
    uint32_t size;  ///< with this header
    uint32_t lane;
    uint32_t used;      ///< bytes of whole records; raised after each is written
    uint64_t sequence;  ///< rises with each chunk taken; 0 while the chunk is free

    uint8_t* records() { return reinterpret_cast<uint8_t*>(this + 1); }
    size_t capacity() const { return size - sizeof(Chunk) - varint::slack; }
};
static_assert(sizeof(Chunk) == 24);

/// A record's first byte. Lower values are call ids.
enum Tag : uint8_t {
    tensor_tag = 250,
    sample_tag = 251,
    snapshot_tag = 252,
    place_tag = 253,
    stack_tag = 254,
    note_tag = 255
};
static_assert(call_count <= tensor_tag);

/// A call record's second byte: what follows its times.
enum Part : uint8_t {
    depth_mask = 3,  ///< 3 means that the depth is written out
    has_layered = 4,
    has_flags = 8,
    has_status = 16,
    has_stack = 32,
    has_memory = 64,
};

constexpr size_t longest_place = 1 + 4 * varint::longest;
constexpr size_t longest_tensor = 1 + 5 * varint::longest;
constexpr size_t longest_call = 2 + (9 + max_fields) * varint::longest;

/// Pointers are stored as differences. Rotation moves their always-zero low bits out of the way.
struct PointerHistory {
    uint64_t& last(Role role) { return last_[role == Role::object ? 0 : role == Role::address ? 1 : 2]; }

    uint64_t encode(Role role, uint64_t pointer) {
        const uint64_t rotated = std::rotr(pointer, 4);
        return varint::zigzag(static_cast<int64_t>(rotated - std::exchange(last(role), rotated)));
    }
    uint64_t decode(Role role, uint64_t difference) { return std::rotl(last(role) += varint::unzigzag(difference), 4); }

private:
    uint64_t last_[3]{};
};

/// A chunk's sequence number and an offset into its records.
using Position = std::pair<uint64_t, uint32_t>;
/// Where each lane's first unread record lies.
using Positions = std::map<uint32_t, Position>;

/// A checkpoint starts with the lengths of its two parts: the lanes' positions, and the state up to those.
struct CheckpointLengths {
    uint64_t positions = 0;
    uint64_t state = 0;

    uint64_t whole() const { return sizeof(CheckpointLengths) + positions + state; }
};

/// One line for each call id, naming the call and its fields.
std::string schema();

/// Stores a value that another thread or process reads without a lock, after all that was written before it.
template <class T>
void publish(T& field, std::type_identity_t<T> value) {
    std::atomic_ref(field).store(value, std::memory_order_release);
}

/// Loads what publish() stored.
template <class T>
T observe(const T& field) {
    return std::atomic_ref(const_cast<T&>(field)).load(std::memory_order_acquire);
}

}  // namespace cuguard::format
