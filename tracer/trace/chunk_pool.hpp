// Where a trace's chunks lie: in its file or, while that cannot grow, in plain memory.
//
// When the file cannot grow it is stalled. It then stays readable just as it is: none of its chunks is used again, and
// its header stops following the checkpoints. Recording goes on in memory. If the file can grow again, each chunk in
// memory gets a copy in it, the header catches up, and the lanes are told to move on to chunks of the file.
#pragma once

#include <list>

#include "tracer/trace/format.hpp"
#include "tracer/trace/growing_file.hpp"
#include "tracer/trace/write_through.hpp"

namespace cuguard {

/// A chunk that is in use.
struct Link {
    format::Chunk* chunk = nullptr;
    WriteThrough* file = nullptr;  ///< its pool's
    bool in_file = false;
    format::Chunk* copy = nullptr;      ///< in the file, of a chunk that is in memory
    std::atomic<bool> retired = false;  ///< it is in memory, and its lane should move on
    std::atomic<Link*> next = nullptr;  ///< its lane's next chunk
    std::list<Link>::iterator place;

    /// Takes its pages out of the resident set. The file keeps their content.
    void rest() const;
    /// Whether each record needs save() in order to reach the file at once.
    bool needs_saving() const { return in_file && file->is_on(); }
    /// Brings the file up to date with the chunk, where that does not happen by itself.
    void save(WriteThrough::Change change = WriteThrough::Change::appended) const;
};

/// Not thread-safe, but for header(), shared_header(), set(), save_field() and has_lost_a_change().
class ChunkPool {
public:
    /// Throws bad_alloc if there is no memory even for the header.
    ChunkPool(GrowingFile::Maker maker, const format::Header& header);
    ChunkPool(const ChunkPool&) = delete;
    ~ChunkPool();

    /// An empty chunk of about `wanted` bytes and at least `least`, both whole pages. Null if there is no memory.
    Link* take(uint32_t lane, size_t least, size_t wanted);
    void give_back(Link& link);
    /// Whether take() could do without more room.
    bool has_spare_chunk(size_t least) const;

    /// Says from which checkpoints a reader may start. No chunk that the oldest needs may be given back.
    void publish_checkpoints(uint64_t oldest, uint64_t latest);

    /// Ends a stall if the file can grow now. Returns whether it did.
    bool try_to_resume();
    void update_copies() const;

    format::Header& header() const { return *header_.load(std::memory_order_acquire); }
    /// For the fields that other processes change.
    const format::Header& shared_header() const;
    template <class T>
    void set(T format::Header::* field, std::type_identity_t<T> value) {
        format::publish(header().*field, value);
        save_field(&(header().*field), sizeof value);
    }
    void save_field(const void* field, size_t bytes);
    bool has_lost_a_change() const { return write_through_.has_lost_a_change(); }

    const GrowingFile& file() const { return file_; }
    bool is_stalled() const { return stalled_; }
    /// The bytes of the chunks that are in use.
    uint64_t bytes_in_file() const { return bytes_in_file_; }
    uint64_t bytes_in_memory() const { return bytes_in_memory_; }

private:
    bool is_in_file(const void* field) const;
    bool move_header_to_file();
    format::Chunk* chunk_of_file(size_t least, size_t wanted);
    void free_in_file(format::Chunk* chunk);
    void stall();
    void stall_if_a_change_was_lost();
    bool save_lost_changes();
    void catch_up_header();

    GrowingFile file_;
    WriteThrough write_through_;
    std::vector<uint8_t> first_header_;  ///< with the schema, until there is a file
    std::atomic<format::Header*> header_ = nullptr;
    bool stalled_ = true;

    std::list<Link> links_;                       ///< in order of sequence
    std::multimap<size_t, format::Chunk*> free_;  ///< by size
    std::vector<format::Chunk*> frozen_;          ///< given back during a stall
    uint64_t sequence_ = 0;
    uint64_t oldest_checkpoint_ = 0;
    uint64_t latest_checkpoint_ = 0;
    uint64_t bytes_in_file_ = 0;
    uint64_t bytes_in_memory_ = 0;
};

constexpr size_t whole_pages(size_t bytes) { return (bytes + format::page - 1) / format::page * format::page; }

}  // namespace cuguard
