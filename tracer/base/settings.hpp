// Every setting, declared once for the library's variables, the command's flags and the docs.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "tracer/base/units.hpp"

namespace cuguard {

enum class LogLevel : uint8_t { off, warn, info, trace };

enum class Tensors : uint8_t { off, summary, all };
constexpr std::string_view tensors_choices = "off summary all";

/// A header, a checkpoint and a few chunks.
constexpr uint64_t smallest_trace = 64 * KiB;

struct Settings {
    bool disable = false;
    bool fix = false;
    bool growth = false;
    std::optional<Amount> reserve;
    std::chrono::milliseconds retry{0};
    std::optional<Amount> limit;
    bool write_trace = true;
    std::string output;  ///< empty for the default directory
    uint64_t max_trace = 256 * MiB;
    bool native_stacks = true;
    bool python_stacks = true;
    Tensors tensors = Tensors::summary;
    LogLevel log = LogLevel::warn;
    std::string log_file;  ///< empty for stderr
};

struct Setting {
    std::string_view variable;
    std::string_view flags;  ///< as CLI11 takes them; empty if there is only the variable
    std::string_view value;  ///< what the value is called; empty for a switch
    std::string_view fallback;
    std::string_view help;
    void (*apply)(Settings&, std::string_view);  ///< throws InputError

    /// "--output" for "-o,--output".
    std::string_view long_flag() const {
        const std::string_view rest = flags.substr(std::min(flags.find("--"), flags.size()));
        return rest.substr(0, rest.find(','));
    }
};

/// In the order in which they apply, so that a setting given beside --fix wins.
std::span<const Setting> setting_table();

/// Variables through which cuguard's own parts talk to each other.
namespace internal_variable {
constexpr const char* run = "CUGUARD_RUN";          ///< the name of the run's directory
constexpr const char* changed = "CUGUARD_CHANGED";  ///< the variables that cuguard set for this run
constexpr const char* warned = "CUGUARD_WARNED";    ///< a digest of the complaints that an ancestor made
constexpr const char* card = "CUGUARD_SIM";         ///< the simulated card; also a prefix of its other variables
}  // namespace internal_variable

/// The environment's settings. A bad value or an unknown variable adds a complaint and is otherwise ignored.
Settings read_settings(std::vector<std::string>& complaints);

}  // namespace cuguard
