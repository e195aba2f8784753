#include "tracer/base/disk_room.hpp"

#include <sys/statfs.h>

#include <algorithm>

#include "tracer/base/sizes.hpp"
#include "tracer/base/units.hpp"

namespace cuguard {
namespace {

constexpr uint64_t plenty_of_bytes = GiB;
constexpr uint64_t plenty_of_files = 10'000;

uint64_t to_spare(uint64_t free, uint64_t whole, uint64_t plenty) {
    return saturating::subtract(free, std::min(whole / 4 * 3, plenty));
}

}  // namespace

DiskRoom::DiskRoom(const std::string& path) {
    struct statfs disk{};
    if (statfs(path.c_str(), &disk) != 0) return;
    if (disk.f_blocks != 0) {
        const uint64_t block = disk.f_frsize != 0 ? disk.f_frsize : disk.f_bsize;
        free_bytes = disk.f_bavail * block;
        bytes_to_spare = to_spare(free_bytes, disk.f_blocks * block, plenty_of_bytes);
    }
    if (disk.f_files != 0) {
        free_files = disk.f_ffree;
        files_to_spare = to_spare(free_files, disk.f_files, plenty_of_files);
    }
}

}  // namespace cuguard
