#include "tracer/trace/write_through.hpp"

#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/statfs.h>

#include <cerrno>
#include <cstring>

#include "tracer/base/safe_copy.hpp"

namespace cuguard {

using namespace format;

namespace {

// From linux/magic.h and linux/fs.h, which are newer than our oldest headers.
constexpr long ext4 = 0xef53;
constexpr long xfs = 0x58465342;
constexpr long tmpfs = 0x01021994;
constexpr long overlay = 0x794c7630;
constexpr unsigned long clone_file = _IOW(0x94, 9, int);

template <class T>
T* twin_of(T* part, size_t mapping_size) {
    return reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(part) + mapping_size);
}

/// Returns false if the file system refused.
bool copy_in_order(std::initializer_list<MemoryCopy> copies) {
    const int error = copy_without_faults(copies);
    if (error == 0 || error == EFAULT) return error == 0;
    // A sandbox forbids the system call. A trace that is safe until the disk is full is better than none.
    for (const MemoryCopy& copy : copies) std::memcpy(copy.to, copy.from, copy.bytes);
    return true;
}

}  // namespace

/// An overlay answers these questions as the file system beneath it does, but for its type.
bool is_overwritten_in_place(int descriptor) {
    struct statfs disk{};
    if (fstatfs(descriptor, &disk) != 0) return false;
    const bool is_known = disk.f_type == ext4 || disk.f_type == xfs || disk.f_type == tmpfs || disk.f_type == overlay;
    // ZFS gives its record size, and older versions of it cannot clone.
    const bool has_small_blocks = disk.f_bsize <= static_cast<long>(page);
    if (!is_known || !has_small_blocks) return false;
    // Where files can share blocks, even a `cp` of the trace makes our next change need new ones.
    return ioctl(descriptor, clone_file, descriptor) != 0 && (errno == EOPNOTSUPP || errno == ENOTTY);
}

void WriteThrough::save(Chunk& chunk, Change change) {
    if (!is_on() || has_lost_a_change_) return;
    Chunk& twin = *twin_of(&chunk, chunk.size);
    const Chunk now{chunk.magic, chunk.size, chunk.lane, observe(chunk.used), observe(chunk.sequence)};
    const bool has_its_start = change == Change::appended && twin.sequence == now.sequence;
    const uint32_t saved = has_its_start ? std::min(twin.used, now.used) : 0;
    const size_t fresh = now.sequence != 0 ? now.used - saved : 0;
    if (!copy_in_order({{twin.records() + saved, chunk.records() + saved, fresh}, {&twin, &now, sizeof now}})) {
        has_lost_a_change_ = true;
    }
}

void WriteThrough::save(Header& header, const void* part, size_t bytes) {
    // Readers should learn why the file ends, if that at least can be written.
    if (!is_on() || (has_lost_a_change_ && part != &header.abandoned)) return;
    if (!copy_in_order({{twin_of(const_cast<void*>(part), header.header_size), part, bytes}}))
        has_lost_a_change_ = true;
}

const Header& WriteThrough::shared(const Header& header) const {
    return *twin_of(&header, is_on() ? header.header_size : 0);
}

void WriteThrough::rest(Chunk& chunk) const {
    if (chunk.size == page) return;
    const auto drop_pages = [&](Chunk* mapping) {
        madvise(reinterpret_cast<char*>(mapping) + page, chunk.size - page, MADV_DONTNEED);
    };
    if (is_on()) {
        Chunk* twin = twin_of(&chunk, chunk.size);
        if (twin->sequence != chunk.sequence || twin->used != observe(chunk.used)) return;
        drop_pages(twin);
    }
    drop_pages(&chunk);
}

}  // namespace cuguard
