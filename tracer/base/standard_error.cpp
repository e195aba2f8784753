#include "tracer/base/standard_error.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>

namespace cuguard {
namespace {

/// A reader that races with a writer may see half of each file. That matches none, which is the safe answer.
class KnownFile {
public:
    void take_from_descriptor_2() {
        struct stat status{};
        known_ = false;
        if (fstat(STDERR_FILENO, &status) != 0) return;
        device_ = status.st_dev;
        inode_ = status.st_ino;
        known_ = true;
    }

    bool is(const struct stat& status) const { return known_ && device_ == status.st_dev && inode_ == status.st_ino; }

private:
    std::atomic<bool> known_ = false;
    std::atomic<dev_t> device_ = 0;
    std::atomic<ino_t> inode_ = 0;
};

constinit std::atomic<bool> started = false;
constinit KnownFile inherited;
constinit KnownFile redirected;

bool survives_exec() { return fcntl(STDERR_FILENO, F_GETFD) == 0; }

}  // namespace

void note_inherited_stderr() {
    // Otherwise it was not inherited: a library's constructor has opened it.
    if (survives_exec()) inherited.take_from_descriptor_2();
    started = true;
}

void note_redirected_stderr() {
    const int error = errno;
    redirected.take_from_descriptor_2();
    errno = error;
}

bool descriptor_2_is_stderr() {
    if (!started) return survives_exec();
    struct stat status{};
    return fstat(STDERR_FILENO, &status) == 0 && (inherited.is(status) || redirected.is(status));
}

}  // namespace cuguard
