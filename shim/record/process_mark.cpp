#include "shim/record/process_mark.hpp"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <new>

namespace cuguard::shim {
namespace {

/// MADV_WIPEONFORK, from Linux 4.14, which is newer than our oldest headers.
constexpr int wipe_on_fork = 18;

/// Before 2.25, glibc remembers the pid, and a raw clone leaves that stale.
pid_t real_pid() { return static_cast<pid_t>(syscall(SYS_getpid)); }

}  // namespace

ProcessMark::ProcessMark() : pid_(real_pid()) {
    void* memory = mmap(nullptr, sizeof(Page), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    is_wiped_in_children_ = madvise(memory, sizeof(Page), wipe_on_fork) == 0;
    page_ = new (memory) Page{.intact = true};
}

bool ProcessMark::has_same_pid() const { return real_pid() == pid_; }

}  // namespace cuguard::shim
