#include "tracer/trace/slots.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <cerrno>

#include "tracer/base/system.hpp"

namespace cuguard {
namespace {

void* map(size_t bytes, int flags, int fd = -1, uint64_t offset = 0) {
    void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, fd, static_cast<off_t>(offset));
    return memory == MAP_FAILED ? nullptr : memory;
}

}  // namespace

Slots::Slots(std::string path) : path_(std::move(path)) {
    if (!path_.empty() && stat(path_.c_str(), &identity_) != 0) error_ = errno;
}

Slots::~Slots() {
    for (const auto& [offset, slot] : slots_) munmap(slot.memory, slot.size);
}

void* Slots::map_file(size_t bytes) {
    const auto fail = [&](int error) {
        error_ = error;
        return nullptr;
    };
    // Growing past this limit would raise SIGXFSZ in the host.
    rlimit limit{};
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size_ + bytes > limit.rlim_cur) return fail(EFBIG);

    const Descriptor file(open(path_.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
    struct stat now{};
    if (!file || fstat(file.get(), &now) != 0) return fail(errno);
    if (now.st_ino != identity_.st_ino || now.st_dev != identity_.st_dev) return fail(ESTALE);

    // Without its blocks reserved, a write to the mapping would raise SIGBUS on a full disk.
    int error = EINTR;
    while (error == EINTR) error = posix_fallocate(file.get(), static_cast<off_t>(size_), static_cast<off_t>(bytes));
    if (error != 0) return fail(error);
    void* memory = map(bytes, MAP_SHARED, file.get(), size_);
    return memory != nullptr ? memory : fail(errno);
}

void* Slots::extend(size_t bytes) {
    void* memory = writes_file() ? map_file(bytes) : nullptr;
    const bool in_file = memory != nullptr;
    if (!in_file) memory = map(bytes, MAP_PRIVATE | MAP_ANONYMOUS);
    if (memory == nullptr) return nullptr;
    slots_.emplace(size_, Slot{static_cast<uint8_t*>(memory), bytes, in_file});
    size_ += bytes;
    if (in_file) file_size_ = size_;
    return memory;
}

void* Slots::detach(uint64_t offset) {
    Slot& slot = slots_.at(offset);
    void* copy = map(slot.size, MAP_PRIVATE | MAP_ANONYMOUS);
    if (copy == nullptr) return nullptr;
    // The file's mapping stays, for whoever still holds its address.
    slot = {static_cast<uint8_t*>(std::memcpy(copy, slot.memory, slot.size)), slot.size, false};
    return copy;
}

void Slots::rest(uint64_t offset) const {
    const Slot& slot = slots_.at(offset);
    if (slot.in_file && slot.size > format::page) {
        madvise(slot.memory + format::page, slot.size - format::page, MADV_DONTNEED);
    }
}

size_t Slots::read(uint64_t offset, void* into, size_t length) const {
    const auto& [start, slot] = *std::prev(slots_.upper_bound(offset));
    if (offset - start >= slot.size) return 0;
    length = std::min(length, slot.size - (offset - start));
    uint8_t* from = slot.memory + (offset - start);
    if (offset == start && length <= sizeof(format::Header)) {
        // Headers change under the reader. Each field is read whole, and before the records that it counts.
        for (size_t at = 0; at + 4 <= length; at += 4) {
            const uint32_t word =
                std::atomic_ref(*reinterpret_cast<uint32_t*>(from + at)).load(std::memory_order_acquire);
            std::memcpy(static_cast<uint8_t*>(into) + at, &word, 4);
        }
    } else {
        std::memcpy(into, from, length);
    }
    if (length > format::page) rest(start);
    return length;
}

}  // namespace cuguard
