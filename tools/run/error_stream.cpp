#include "tools/run/error_stream.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/run/processes.hpp"

namespace cuguard {
namespace {

constexpr const char* own_stderr = "/proc/self/fd/2";

}  // namespace

ErrorStream::ErrorStream() {
    struct stat status{};
    if (!proc_is_ours() || fstat(STDERR_FILENO, &status) != 0) return;
    if (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode)) name_ = read_link(own_stderr);
}

bool ErrorStream::is_closed_by(pid_t job) {
    const std::string directory = fmt::format("/proc/{}/fd/", job);
    if (read_link(directory + jobs_descriptor_) == name_) return false;
    for (const std::string& descriptor : list_directory(directory)) {
        if (read_link(directory + descriptor) != name_) continue;
        jobs_descriptor_ = descriptor;
        return false;
    }
    // A job that is exiting, or that we may not look into, shows no descriptors either. Nor does it show its program.
    return !read_link(fmt::format("/proc/{}/exe", job)).empty();
}

void ErrorStream::follow(pid_t job) {
    if (name_.empty()) return;
    // A named pipe may have been renamed or deleted.
    name_ = read_link(own_stderr);
    const bool is_closed = is_closed_by(job);
    if (!std::exchange(was_closed_, is_closed) || !is_closed) return;

    name_.clear();
    remembered_ = Descriptor(open(own_stderr, O_PATH | O_CLOEXEC));
    const Descriptor nowhere(open("/dev/null", O_WRONLY | O_CLOEXEC));
    if (nowhere) dup2(nowhere.get(), STDERR_FILENO);
}

/// Opening a named pipe for writing would disturb a reader that has nothing to do with the job, so only pipes without a
/// name are opened again.
void ErrorStream::reopen() {
    const std::string path = fmt::format("/proc/self/fd/{}", remembered_.get());
    if (!remembered_ || !read_link(path).starts_with("pipe:")) return;
    const Descriptor again(open(path.c_str(), O_WRONLY | O_NONBLOCK | O_CLOEXEC));
    if (again && fcntl(again.get(), F_SETFL, 0) == 0) dup2(again.get(), STDERR_FILENO);
}

}  // namespace cuguard
