// The memory behind a trace: shared mappings of its file for as long as the file can grow, plain memory after that.
#pragma once

#include <sys/stat.h>

#include <map>

#include "tracer/trace/reader.hpp"

namespace cuguard {

/// No descriptor stays open, so the host may close or reuse any that it likes. Not thread-safe.
class Slots : public Source {
public:
    /// `path` names an empty file, or is empty for a trace that lives only in memory.
    explicit Slots(std::string path);
    ~Slots() override;
    Slots(const Slots&) = delete;

    /// Adds zeroed memory at the end of the trace. Null if there is none.
    void* extend(size_t bytes);

    uint64_t size() const { return size_; }
    /// How much of the trace is in the file.
    uint64_t file_size() const { return file_size_; }
    bool writes_file() const { return !path_.empty() && error_ == 0; }
    /// The errno that stopped the file from growing.
    int error() const { return error_; }

    /// Makes the slot at `offset` private to this process, leaving the file as it stands.
    void* detach(uint64_t offset);
    /// Takes a slot's pages out of the resident set; the file keeps their content.
    void rest(uint64_t offset) const;

    size_t read(uint64_t offset, void* into, size_t length) const override;

private:
    struct Slot {
        uint8_t* memory;
        size_t size;
        bool in_file;
    };

    void* map_file(size_t bytes);

    std::string path_;
    struct stat identity_{};
    std::map<uint64_t, Slot> slots_;
    uint64_t size_ = 0;
    uint64_t file_size_ = 0;
    int error_ = 0;
};

}  // namespace cuguard
