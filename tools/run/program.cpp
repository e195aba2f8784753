#include "tools/run/program.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <gelf.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <memory>

#include "tracer/base/system.hpp"
#include "tracer/base/text.hpp"

namespace cuguard {
namespace {

struct Executable {
    int machine = 0;
    std::string loader;  ///< empty if there is none
};

std::optional<Executable> read_executable(const std::string& path) {
    const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    elf_version(EV_CURRENT);
    const std::unique_ptr<Elf, int (*)(Elf*)> elf(elf_begin(file.get(), ELF_C_READ, nullptr), elf_end);
    GElf_Ehdr header{};
    if (gelf_getehdr(elf.get(), &header) == nullptr) return std::nullopt;
    GElf_Phdr segment{};
    char loader[256] = {};
    for (int i = 0; gelf_getphdr(elf.get(), i, &segment) != nullptr; ++i) {
        if (segment.p_type != PT_INTERP) continue;
        std::ignore = pread(file.get(), loader, sizeof loader - 1, static_cast<off_t>(segment.p_offset));
    }
    return Executable{header.e_machine, loader};
}

/// Whether running it gains a privilege, which makes the loader ignore LD_PRELOAD and remove it.
bool gains_privilege(const std::string& path) {
    constexpr int get_no_new_privileges = 39;  // newer than our oldest headers
    struct stat file{};
    struct statvfs mount{};
    if (stat(path.c_str(), &file) != 0 || statvfs(path.c_str(), &mount) != 0) return false;
    if ((mount.f_flag & ST_NOSUID) != 0 || prctl(get_no_new_privileges, 0, 0, 0, 0) == 1) return false;
    return ((file.st_mode & S_ISUID) != 0 && file.st_uid != getuid()) ||
           ((file.st_mode & S_ISGID) != 0 && file.st_gid != getgid()) ||
           (getuid() != 0 && getxattr(path.c_str(), "security.capability", nullptr, 0) > 0);
}

}  // namespace

std::string find_program(const std::string& name) {
    const auto runnable = [](const std::string& path) {
        struct stat status{};
        return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) && access(path.c_str(), X_OK) == 0;
    };
    if (contains(name, "/")) return runnable(name) ? name : "";
    const char* search = environment_value("PATH");
    for (const std::string_view directory : split(search != nullptr ? search : "/bin:/usr/bin", ":")) {
        if (std::string path = fmt::format("{}/{}", directory, name); runnable(path)) return path;
    }
    return {};
}

std::string interpreter_of(const std::string& path) {
    const std::string start = read_file(path, 256);
    if (!start.starts_with("#!")) return {};
    for (const std::string_view word : split(std::string_view(start).substr(2, start.find('\n') - 2), " \t")) {
        if (file_name(word) != "env" && !word.starts_with('-') && !contains(word, "=")) return std::string(word);
    }
    return {};
}

std::optional<Obstacle> obstacle_in(const std::string& name) {
    std::string path = find_program(name);
    if (const std::string interpreter = interpreter_of(path); !interpreter.empty()) path = find_program(interpreter);
    const auto because = [&](std::string_view reason, bool chokes, std::string_view rest = "") {
        return Obstacle{fmt::format("{} {}, so it runs without cuguard{}", printable(path), reason, rest), chokes};
    };
    const auto program = read_executable(path);
    if (const auto own = read_executable("/proc/self/exe"); program && own) {
        // The loader itself has no loader, and does preload.
        if (program->loader.empty() && !file_name(path).starts_with("ld-")) {
            return because("is statically linked", false, "; programs that it starts are still covered");
        }
        if (program->machine != own->machine) return because("is for another kind of processor", true);
        if (contains(program->loader, "ld-musl")) return because("uses musl and not glibc", false);
    }
    if (gains_privilege(path)) return because("is setuid, setgid or has file capabilities", false);
    return std::nullopt;
}

}  // namespace cuguard
