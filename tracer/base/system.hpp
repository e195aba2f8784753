// Facts about files and processes. Nothing here uses iostreams or std::filesystem, which would enlarge the shim.
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include <cerrno>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace cuguard {

/// Owns a file descriptor.
class Descriptor {
public:
    explicit Descriptor(int fd = -1) : fd_(fd) {}
    Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
    Descriptor& operator=(Descriptor&& other) noexcept {
        std::swap(fd_, other.fd_);
        return *this;
    }
    ~Descriptor();

    int get() const { return fd_; }
    explicit operator bool() const { return fd_ >= 0; }

private:
    int fd_;
};

/// While it lives, no file that is opened gets descriptor 0, 1 or 2. A host that has closed one of those may still be
/// writing to it from another thread. What fills the place refuses reads and writes just as a closed descriptor does.
class StandardDescriptorsFilled {
public:
    explicit StandardDescriptorsFilled(bool is_needed = true);

private:
    Descriptor fillers_[3];
};

/// While it lives, the thread cannot be cancelled, and afterwards errno is as it was. The host must see neither.
class Undisturbed {
public:
    Undisturbed() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_); }
    Undisturbed(const Undisturbed&) = delete;
    ~Undisturbed() {
        pthread_setcancelstate(cancel_state_, nullptr);
        errno = errno_;
    }

private:
    int errno_ = errno;
    int cancel_state_ = PTHREAD_CANCEL_ENABLE;
};

/// Up to `limit` bytes of a file. Empty if it cannot be read.
std::string read_file(const std::string& path, size_t limit = 1 << 20);
/// Empty if it is not a link.
std::string read_link(const std::string& path);
/// The path with links resolved, or as given if that fails.
std::string real_path(const std::string& path);
/// The path as seen from the current directory now.
std::string absolute_path(std::string_view path);
/// Sorted names, without "." and "..".
std::vector<std::string> list_directory(const std::string& path);

/// strerror, from any thread.
std::string error_text(int error);

/// A variable's value, or null. It reads `environ` itself, since a host such as bash replaces getenv.
const char* environment_value(std::string_view name);

struct ProcessStatus {
    std::string name;
    char state = '?';  ///< as in ps: R, S, D, T, Z
    pid_t parent = 0;
    uint64_t start = 0;  ///< in clock ticks since boot
};

std::optional<ProcessStatus> process_status(pid_t pid);

}  // namespace cuguard
