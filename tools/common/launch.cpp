#include "tools/common/launch.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <cstdlib>
#include <ctime>
#include <random>

#include "tools/sim/select.hpp"
#include "tracer/base/system.hpp"
#include "tracer/base/text.hpp"
#include "tracer/host/runs.hpp"

namespace cuguard {
namespace {

/// LD_PRELOAD has no way to quote a blank or a colon, so such a path gets a link with a plain name.
std::string preloadable(const std::string& path) {
    if (path.find_first_of(" :$") == path.npos) return path;
    std::string link = fmt::format("{}/libcuguard.so",
                                   make_run_directory({}, fmt::format("link-{:x}", std::hash<std::string>{}(path))));
    if (link.find_first_of(" :$") != link.npos ||
        (symlink(path.c_str(), link.c_str()) != 0 && read_link(link) != path)) {
        throw InputError(
            fmt::format("LD_PRELOAD cannot name {}; move cuguard to a path without blanks or colons", printable(path)));
    }
    return link;
}

}  // namespace

std::string library_directory() {
    return fmt::format("{}/lib", directory_of(directory_of(read_link("/proc/self/exe"))));
}

Settings export_settings(const SettingFlags& flags) {
    Settings settings;
    for (const Setting& setting : setting_table()) {
        const std::string variable(setting.variable);
        const auto flag = flags.find(variable);
        const char* value = flag != flags.end() ? flag->second.c_str() : environment_value(variable);
        const std::string_view name = flag != flags.end() ? setting.long_flag() : setting.variable;
        if (flag != flags.end() && trim(value).empty()) throw InputError(fmt::format("{} needs a value", name));
        if (value == nullptr || trim(value).empty()) continue;
        try {
            setting.apply(settings, value);
        } catch (const InputError& error) {
            throw InputError(fmt::format("{}: {}", name, error.what()));
        }
        if (flag != flags.end()) setenv(variable.c_str(), value, 1);
    }
    return settings;
}

void preload_shim() {
    const std::string shim = library_directory() + "/libcuguard.so";
    if (access(shim.c_str(), R_OK) != 0) throw InputError(fmt::format("{}: {}", printable(shim), error_text(errno)));
    const char* existing = environment_value("LD_PRELOAD");
    std::vector<std::string_view> entries = split(existing != nullptr ? existing : "", " :");
    // Two copies would each record every call. A sanitizer's runtime insists on coming first.
    std::erase_if(entries, [](std::string_view entry) { return file_name(entry) == "libcuguard.so"; });
    const bool sanitized = !entries.empty() && contains(file_name(entries.front()), "san");
    const std::string ours = preloadable(shim);
    entries.insert(entries.begin() + (sanitized ? 1 : 0), ours);
    setenv("LD_PRELOAD", fmt::format("{}", fmt::join(entries, ":")).c_str(), 1);
}

std::string begin_run(const Settings& settings) {
    const time_t now = time(nullptr);
    tm local{};
    localtime_r(&now, &local);
    char date[32] = {};
    strftime(date, sizeof date, "%Y%m%d-%H%M%S", &local);
    // Containers that share a volume and start together have the same pid as well.
    const auto salt = std::chrono::steady_clock::now().time_since_epoch().count() % 0x10000;
    const std::string name = fmt::format("{}-{}-{:04x}", date, getpid(), salt);
    setenv(internal_variable::run, name.c_str(), 1);
    unsetenv(part_variable);
    return run_directory(settings, name);
}

std::string join_run(const Settings& settings) {
    const std::string name = given_run();
    if (name.empty()) return begin_run(settings);
    setenv(internal_variable::run, name.c_str(), 1);
    // A part within a part is its enclosing one's too.
    const char* enclosing = environment_value(part_variable);
    const std::string part = fmt::format("{}{}p{:08x}", enclosing != nullptr ? enclosing : "",
                                         enclosing != nullptr ? "-" : "", std::random_device{}());
    setenv(part_variable, part.c_str(), 1);
    return run_directory(settings, name);
}

void use_simulated_card(const std::string& card) {
    sim::select_card(sim::parse_card(card), library_directory());
    fmt::print(stderr, "cuguard: the card is simulated: memory is accounted for, but no real computation happens\n");
}

}  // namespace cuguard
