#include "tracer/base/system.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <cstring>

#include "tracer/base/text.hpp"

namespace cuguard {

Descriptor::~Descriptor() {
    if (fd_ >= 0) close(fd_);
}

StandardDescriptorsFilled::StandardDescriptorsFilled(bool is_needed) {
    pollfd standard[] = {{STDIN_FILENO}, {STDOUT_FILENO}, {STDERR_FILENO}};
    if (!is_needed || poll(standard, std::size(standard), 0) <= 0) return;
    for (const pollfd& each : standard) {
        if ((each.revents & POLLNVAL) != 0) fillers_[each.fd] = Descriptor(open("/", O_PATH | O_CLOEXEC));
    }
}

std::string read_file(const std::string& path, size_t limit) {
    const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    std::string content;
    char buffer[1024];
    while (file && content.size() < limit) {
        const ssize_t length = read(file.get(), buffer, std::min(sizeof buffer, limit - content.size()));
        if (length <= 0) break;
        content.append(buffer, length);
    }
    return content;
}

std::string read_link(const std::string& path) {
    std::string target(PATH_MAX, '\0');
    target.resize(std::max<ssize_t>(readlink(path.c_str(), target.data(), target.size()), 0));
    return target;
}

std::string real_path(const std::string& path) {
    std::string resolved(PATH_MAX, '\0');
    return realpath(path.c_str(), resolved.data()) != nullptr ? resolved.c_str() : path;
}

std::string absolute_path(std::string_view path) {
    std::string directory(PATH_MAX, '\0');
    if (path.starts_with('/') || getcwd(directory.data(), directory.size()) == nullptr) return std::string(path);
    directory.resize(std::strlen(directory.c_str()));
    return directory.append("/").append(path);
}

/// opendir would call the host's malloc.
std::vector<std::string> list_directory(const std::string& path) {
    const Descriptor directory(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    std::vector<std::string> names;
    std::vector<char> entries(16384);
    while (directory) {
        const long length = syscall(SYS_getdents64, directory.get(), entries.data(), entries.size());
        if (length <= 0) break;
        for (long at = 0; at < length;) {
            const auto* entry = reinterpret_cast<const dirent64*>(&entries[at]);
            const std::string_view name = entry->d_name;
            if (name != "." && name != "..") names.emplace_back(name);
            at += entry->d_reclen;
        }
    }
    std::ranges::sort(names);
    return names;
}

std::string error_text(int error) {
    char buffer[128];
    return strerror_r(error, buffer, sizeof buffer);
}

const char* environment_value(std::string_view name) {
    for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
        if (std::strncmp(*entry, name.data(), name.size()) == 0 && (*entry)[name.size()] == '=') {
            return *entry + name.size() + 1;
        }
    }
    return nullptr;
}

std::optional<ProcessStatus> process_status(pid_t pid) {
    // "pid (name) state parent ...", where the name may hold blanks and brackets.
    const std::string line = read_file("/proc/" + std::to_string(pid) + "/stat");
    const size_t open = line.find('(');
    const size_t close = line.rfind(')');
    if (open == line.npos || close == line.npos) return std::nullopt;
    const auto fields = split(std::string_view(line).substr(close + 1), " ");
    if (fields.size() < 20) return std::nullopt;
    return ProcessStatus{line.substr(open + 1, close - open - 1), fields[0][0],
                         parse_integer<pid_t>(fields[1]).value_or(0), parse_integer<uint64_t>(fields[19]).value_or(0)};
}

}  // namespace cuguard
