#include "tools/sim/select.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <random>

#include "tools/sim/environment.hpp"
#include "tracer/base/text.hpp"

namespace cuguard::sim {
namespace {

void set(const char* variable, const std::string& value) { setenv(variable, value.c_str(), 1); }

/// Adds `entry` to a list of paths, in place of the one that an enclosing run added.
void add_to_list(const char* variable, const std::string& directory, std::string_view entry) {
    const char* old = getenv(variable);
    const char* enclosing = getenv(directory_variable);
    std::string list = old != nullptr ? old : "";
    if (enclosing != nullptr) {
        const std::string stale = fmt::format("{}/{}", enclosing, entry);
        const size_t at = list.find(stale);
        if (at != list.npos) list.erase(at > 0 ? at - 1 : 0, stale.size() + 1);
    }
    set(variable, fmt::format("{}{}{}/{}", list, list.empty() ? "" : ":", directory, entry));
}

std::string shared_board(const std::string& share) {
    const std::string path = std::filesystem::absolute(share);
    const auto refusal = [&](const char* why) {
        return InputError(fmt::format("share: {}: {}", printable(path), why));
    };
    const int file = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0) throw refusal(strerror(errno));
    struct stat status{};
    fstat(file, &status);
    close(file);
    // The board would overwrite whatever else the file holds.
    if (!S_ISREG(status.st_mode) || (status.st_size != 0 && status.st_size != board_bytes)) {
        throw refusal("is not a card's file; name a new or empty one");
    }
    return path;
}

std::string private_board() {
    std::random_device random;
    std::string name = fmt::format("cuguard-card-{:08x}{:08x}", random(), random());
    const int file = make_memory_file(name.c_str());
    if (file < 0) throw InputError(fmt::format("cannot make the simulated card's memory file: {}", strerror(errno)));
    // Out of the way of the low numbers that shell scripts redirect.
    if (fcntl(file, F_DUPFD, 100) >= 0) close(file);
    return name;
}

}  // namespace

void select_card(const Card& card, const std::string& library_dir) {
    const std::string directory = (std::filesystem::absolute(library_dir) / "cuguard/sim").lexically_normal();
    if (!std::filesystem::exists(directory + "/libsimaudit.so")) {
        throw InputError(fmt::format("the simulated card is not installed in {}", printable(directory)));
    }
    if (contains(directory, ":")) {
        throw InputError(fmt::format("the loader cannot use a path with a colon: {}", printable(directory)));
    }
    set(board_variable, card.share.empty() ? private_board() : shared_board(card.share));
    add_to_list("LD_AUDIT", directory, "libsimaudit.so");
    add_to_list("PYTHONPATH", directory, "python");
    set(directory_variable, directory);
    set(card_variable, to_string(card));
    set(hide_variable, card.nvml == Nvml::absent ? card.hide + "+libnvidia-ml" : card.hide);
    set(toolkit_variable, std::to_string(card.toolkit));
}

}  // namespace cuguard::sim
