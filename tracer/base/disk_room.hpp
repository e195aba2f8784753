// How much of a file system traces may take.
#pragma once

#include <cstdint>
#include <string>

namespace cuguard {

/// Where the file system does not say, there is no end to it.
struct DiskRoom {
    explicit DiskRoom(const std::string& path);

    uint64_t free_bytes = UINT64_MAX;
    uint64_t free_files = UINT64_MAX;
    // What is free beyond the job's part, which is three quarters of a small file system and plenty of a large one.
    uint64_t bytes_to_spare = UINT64_MAX;
    uint64_t files_to_spare = UINT64_MAX;

    bool is_tight() const { return bytes_to_spare == 0 || files_to_spare == 0; }
};

}  // namespace cuguard
