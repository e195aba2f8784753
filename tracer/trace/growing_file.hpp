// The file behind a trace, which grows by shared mappings.
//
// No descriptor stays open, so the host may close or reuse any that it likes: the file is opened anew for each mapping.
// That can fail for a while, as when the host has used up its descriptors or its disk, and may then be tried again.
#pragma once

#include <sys/stat.h>

#include <cerrno>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace cuguard {

class Descriptor;

/// Not thread-safe.
class GrowingFile {
public:
    /// Makes an empty file and returns its path. If it cannot, it throws InputError and leaves errno set.
    using Maker = std::function<std::string()>;

    /// With no maker there is never a file.
    explicit GrowingFile(Maker maker) : maker_(std::move(maker)) {}
    GrowingFile(const GrowingFile&) = delete;
    ~GrowingFile();

    /// Adds zeroes at the end, and returns their mapping. Null if it cannot.
    void* extend(size_t bytes);

    /// Whether each mapping is private, and is followed by a shared twin: see write_through.hpp.
    bool has_twins() const { return has_twins_; }
    /// For a full disk that showed in some other way than a failed extend().
    void note_full_disk() { fail(ENOSPC); }

    /// Empty until the file has been made.
    const std::string& path() const { return path_; }
    uint64_t size() const { return size_; }
    /// The size at which the file should stop, so as to leave the job most of its file system.
    uint64_t fair_size() const { return fair_size_; }

    /// Why the last extend() failed: an errno, and a sentence.
    int error() const { return error_; }
    const std::string& complaint() const { return complaint_; }
    /// Whether another extend() could succeed.
    bool is_worth_trying() const;

private:
    bool make();
    void mark_as_being_written(const Descriptor& file);
    bool takes_only_a_small_share(size_t bytes);
    void* map_with_twin(const Descriptor& file, size_t bytes) const;
    void* map_more(const Descriptor& file, size_t bytes);
    std::nullptr_t fail(int error);

    Maker maker_;
    std::string path_;
    struct stat identity_{};
    bool has_twins_ = true;
    uint64_t size_ = 0;
    uint64_t fair_size_ = UINT64_MAX;
    int error_ = 0;
    std::string complaint_;
    std::vector<std::pair<void*, size_t>> mappings_;
};

/// Whether some process is writing this trace, in whichever pid namespace. False also if that cannot be told.
bool is_marked_as_being_written(const std::string& path);

}  // namespace cuguard
