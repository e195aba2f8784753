#include "tracer/base/settings.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "tracer/base/system.hpp"
#include "tracer/base/text.hpp"

namespace cuguard {
namespace {

using Text = std::string_view;

constexpr Amount automatic_reserve{.bytes = 640 * MiB, .share = 0.25};

bool is_word(Text text, Text words) { return is_one_of(lowercase(trim(text)), words); }

size_t parse_choice(Text text, Text choices) {
    const auto words = split(choices, " ");
    const auto found = std::ranges::find(words, lowercase(trim(text)));
    if (found == words.end()) throw InputError(fmt::format("'{}' is not one of: {}", printable(text), choices));
    return found - words.begin();
}

/// An amount where 0 and "none" both mean that there is none.
std::optional<Amount> parse_optional_amount(Text text) {
    if (is_word(text, "none off")) return std::nullopt;
    const Amount amount = parse_amount(text);
    return amount.bytes == 0 || amount.share == 0 ? std::nullopt : std::optional(amount);
}

/// No shell expands the tilde in --output=~/traces, or in a variable that a container's file sets.
std::string parse_path(Text text) {
    const char* home = environment_value("HOME");
    if (home != nullptr && (text == "~" || text.starts_with("~/"))) return home + std::string(text.substr(1));
    return absolute_path(text);
}

constexpr Setting table[] = {
    {"CUGUARD_FIX", "--fix", "", "off",
     "Prevent failures: --growth --reserve auto --retry 30s, and repairs that last for this run only",
     [](Settings& s, Text text) {
         s.growth = s.fix = parse_switch(text);
         if (!s.fix) return;
         s.reserve = automatic_reserve;
         s.retry = std::chrono::seconds(30);
     }},
    {"CUGUARD_GROWTH", "--growth,!--no-growth", "", "off",
     "Have frameworks grow their pools on demand instead of taking the card",
     [](Settings& s, Text text) { s.growth = parse_switch(text); }},
    {"CUGUARD_RESERVE", "--reserve", "SIZE", "0",
     "Report this much less free memory, so that pools leave room for handles: 768M, 10% or auto",
     [](Settings& s, Text text) {
         s.reserve = is_word(text, "auto") ? automatic_reserve : parse_optional_amount(text);
     }},
    {"CUGUARD_RETRY", "--retry", "TIME", "0",
     "When a handle or a context lacks memory, reclaim some, wait and try again for up to this long",
     [](Settings& s, Text text) { s.retry = parse_time(is_word(text, "none off") ? "0" : text); }},
    {"CUGUARD_LIMIT", "--limit", "SIZE", "none", "Cap each process's allocations on each GPU: 4G or 50%",
     [](Settings& s, Text text) { s.limit = parse_optional_amount(text); }},
    {"CUGUARD_OUTPUT", "-o,--output", "DIR", "a private directory under the temporary one",
     "Where traces go, in a subdirectory per run; none or off writes no file",
     [](Settings& s, Text text) {
         s.write_trace = !is_word(text, "none off no false 0");
         if (s.write_trace) s.output = parse_path(text);
     }},
    {"CUGUARD_MAX_TRACE", "--max-trace", "SIZE", "256M", "Disk per process; past it the oldest calls are dropped",
     [](Settings& s, Text text) {
         const uint64_t size = parse_size(text);
         if (size < smallest_trace) {
             throw InputError(fmt::format("'{}' is less than {}; to write no trace, set the output to none",
                                          printable(text), format_size(smallest_trace)));
         }
         s.max_trace = size;
     }},
    {"CUGUARD_STACKS", "--stacks", "WHICH", "all",
     "Stacks to take at allocations and creates: none, native, python or all",
     [](Settings& s, Text text) {
         const size_t choice = parse_choice(text, "none native python all");
         s.native_stacks = (choice & 1) != 0;
         s.python_stacks = (choice & 2) != 0;
     }},
    {"CUGUARD_TENSORS", "--tensors", "WHAT", "summary",
     "What is kept of the tensors inside a framework's pool: off, summary or all",
     [](Settings& s, Text text) {
         s.tensors =
             static_cast<Tensors>(parse_choice(is_word(text, "none no false 0") ? "off" : text, tensors_choices));
     }},
    {"CUGUARD_LOG", "--log", "LEVEL", "warn",
     "off, warn (diagnoses), info (interventions, contexts, handles) or trace (each call)",
     [](Settings& s, Text text) {
         s.log = static_cast<LogLevel>(parse_choice(is_word(text, "warning") ? "warn" : text, "off warn info trace"));
     }},
    {"CUGUARD_LOG_FILE", "--log-file", "FILE", "stderr", "Where log lines go; %p stands for the pid",
     [](Settings& s, Text text) { s.log_file = is_word(text, "stderr /dev/stderr") ? "" : parse_path(text); }},
    {"CUGUARD_DISABLE", "", "", "off", "Forward every call and do nothing else",
     [](Settings& s, Text text) { s.disable = parse_switch(text); }},
};

bool is_known(Text name) {
    using namespace internal_variable;
    // CUGUARD_DEPS_DIR belongs to the build.
    return name.starts_with(run) || name == changed || name == warned || name.starts_with(card) ||
           name == "CUGUARD_DEPS_DIR" || std::ranges::count(table, name, &Setting::variable) > 0;
}

}  // namespace

std::span<const Setting> setting_table() { return table; }

Settings read_settings(std::vector<std::string>& complaints) {
    Settings settings;
    bool any = false;
    for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
        if (strncasecmp(*entry, "CUGUARD_", 8) != 0) continue;
        any = true;
        const Text name = Text(*entry).substr(0, Text(*entry).find('='));
        if (!is_known(name)) complaints.push_back(fmt::format("{} is not a setting of cuguard", printable(name)));
    }
    for (const Setting& setting : table) {
        const char* value = any ? environment_value(setting.variable) : nullptr;
        if (value == nullptr || trim(value).empty()) continue;
        try {
            setting.apply(settings, value);
        } catch (const InputError& error) {
            complaints.push_back(fmt::format("{}: {}", setting.variable, error.what()));
        }
    }
    return settings;
}

}  // namespace cuguard
