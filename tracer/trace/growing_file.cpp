#include "tracer/trace/growing_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "tracer/base/disk_room.hpp"
#include "tracer/base/sizes.hpp"
#include "tracer/base/system.hpp"
#include "tracer/base/units.hpp"
#include "tracer/trace/format.hpp"
#include "tracer/trace/write_through.hpp"

namespace cuguard {
namespace {

constexpr int open_flags = O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;

/// Where there is nothing to spare, a trace may still have this, which is enough to explain a failure.
constexpr uint64_t modest_size = MiB;

}  // namespace

GrowingFile::~GrowingFile() {
    for (const auto& [memory, size] : mappings_) munmap(memory, size);
}

bool GrowingFile::is_worth_trying() const {
    const bool may_pass =
        error_ == EMFILE || error_ == ENFILE || error_ == ENOSPC || error_ == EDQUOT || error_ == ENOMEM;
    return maker_ && (error_ == 0 || may_pass);
}

std::nullptr_t GrowingFile::fail(int error) {
    error_ = error;
    complaint_ = "cannot write the trace: " + error_text(error);
    return nullptr;
}

bool GrowingFile::make() {
    try {
        errno = 0;
        path_ = maker_();
    } catch (const InputError& refusal) {
        error_ = errno != 0 ? errno : EACCES;
        complaint_ = refusal.what();
        return false;
    }
    stat(path_.c_str(), &identity_);
    if (const Descriptor file(open(path_.c_str(), O_RDWR | open_flags)); file) {
        has_twins_ = !is_overwritten_in_place(file.get());
        mark_as_being_written(file);
    }
    return true;
}

/// The mark is an advisory lock that nobody ever waits for. A lock belongs to the open file, which a mapping keeps
/// open, so it needs no descriptor, and the kernel lets go of it however the process ends. The mapping is one of its
/// own, so that it can be kept from the process's children.
void GrowingFile::mark_as_being_written(const Descriptor& file) {
    if (flock(file.get(), LOCK_EX | LOCK_NB) != 0) return;
    void* memory = mmap(nullptr, format::page, PROT_NONE, MAP_SHARED, file.get(), 0);
    if (memory == MAP_FAILED) return;
    madvise(memory, format::page, MADV_DONTFORK);
    mappings_.emplace_back(memory, format::page);
}

bool is_marked_as_being_written(const std::string& path) {
    const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    return file && flock(file.get(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

/// Also works out fair_size_. That takes a part of what is to spare, since other processes' traces are growing too.
bool GrowingFile::takes_only_a_small_share(size_t bytes) {
    const DiskRoom room(path_);
    const uint64_t without_this_file = saturating::add(room.free_bytes, size_);

    fair_size_ = std::max(size_ + room.bytes_to_spare / 4, std::min(modest_size, without_this_file / 64));
    return size_ + bytes <= std::max(without_this_file / 3, fair_size_);
}

void* GrowingFile::map_with_twin(const Descriptor& file, size_t bytes) const {
    const auto offset = static_cast<off_t>(size_);
    void* both = mmap(nullptr, 2 * bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE, file.get(), offset);
    if (both == MAP_FAILED) return both;
    void* twin = static_cast<char*>(both) + bytes;
    if (mmap(twin, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file.get(), offset) == twin) return both;
    munmap(both, 2 * bytes);
    return MAP_FAILED;
}

void* GrowingFile::map_more(const Descriptor& file, size_t bytes) {
    // Without its blocks reserved, a write to the mapping would raise SIGBUS on a full disk.
    int error = EINTR;
    while (error == EINTR) error = posix_fallocate(file.get(), static_cast<off_t>(size_), static_cast<off_t>(bytes));
    if (error != 0) return fail(error);
    void* memory =
        has_twins_ ? map_with_twin(file, bytes)
                   : mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), static_cast<off_t>(size_));
    if (memory == MAP_FAILED) return fail(errno);
    mappings_.emplace_back(memory, has_twins_ ? 2 * bytes : bytes);
    size_ += bytes;
    error_ = 0;
    return memory;
}

void* GrowingFile::extend(size_t bytes) {
    if (!is_worth_trying()) return nullptr;
    const StandardDescriptorsFilled filled;
    if (path_.empty() && !make()) return nullptr;
    // Growing past this limit would raise SIGXFSZ in the host.
    rlimit limit{};
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size_ + bytes > limit.rlim_cur) return fail(EFBIG);

    const Descriptor file(open(path_.c_str(), O_RDWR | open_flags));
    struct stat now{};
    if (!file || fstat(file.get(), &now) != 0) return fail(errno);
    if (now.st_ino != identity_.st_ino || now.st_dev != identity_.st_dev) return fail(ESTALE);
    if (!takes_only_a_small_share(bytes)) return fail(ENOSPC);
    return map_more(file, bytes);
}

}  // namespace cuguard
