#include "tracer/base/units.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "tracer/base/text.hpp"

namespace cuguard {
namespace {

struct Unit {
    std::string_view spellings;
    double scale;
};

constexpr Unit size_units[] = {{"b byte bytes", 1},
                               {"k kb ki kib", KiB},
                               {"m mb mi mib", MiB},
                               {"g gb gi gib", GiB},
                               {"t tb ti tib", 1024.0 * GiB}};
constexpr Unit time_units[] = {{"ms msec millisecond milliseconds", 1},
                               {"s sec secs second seconds", 1e3},
                               {"m min mins minute minutes", 60e3},
                               {"h hr hrs hour hours", 3600e3}};
constexpr Unit share_units[] = {{"%", 0.01}};

/// A decimal number times its unit. strtod is no use here: it follows the host's locale.
double parse_quantity(std::string_view text, std::span<const Unit> units, std::string_view example) {
    const std::string lower = lowercase(trim(text));
    const std::string_view number = std::string_view(lower).substr(0, lower.find_first_not_of("0123456789."));
    const std::string_view unit = trim(std::string_view(lower).substr(number.size()));
    const auto refusal = [&](std::string_view why) {
        return InputError(fmt::format("'{}' {}; write it like {}", printable(text.substr(0, 80)), why, example));
    };
    if (number.find_first_not_of('.') == number.npos || std::ranges::count(number, '.') > 1 || number.size() > 30) {
        throw refusal(lower.starts_with('-') ? "is negative" : "does not start with a number");
    }
    if (unit.starts_with(',')) throw refusal("has a comma, which could mark decimals or thousands");

    double digits = 0;
    for (const char c : number) digits = c == '.' ? digits : digits * 10 + (c - '0');
    const size_t decimals = contains(number, ".") ? number.size() - number.find('.') - 1 : 0;
    for (size_t i = 0; i < decimals; ++i) digits /= 10;
    if (unit.empty()) {
        if (digits == 0) return 0;
        throw refusal("has no unit");
    }
    for (const Unit& known : units) {
        if (is_one_of(unit, known.spellings)) return digits * known.scale;
    }
    throw refusal("has an unknown unit");
}

/// Spares every process that the shim is preloaded into the loading of libm.
uint64_t nearest(double value) { return (static_cast<uint64_t>(2 * value) + 1) / 2; }

uint64_t whole(double value, double most, std::string_view text, std::string_view limit) {
    if (value > most) throw InputError(fmt::format("'{}' is more than {}", printable(text), limit));
    return nearest(value);
}

}  // namespace

uint64_t Amount::of(uint64_t card_bytes) const {
    return share >= 1 ? bytes : std::min(bytes, static_cast<uint64_t>(share * static_cast<double>(card_bytes)));
}

uint64_t parse_size(std::string_view text) {
    return whole(parse_quantity(text, size_units, "512M or 1.5G"), 0x1p50, text, "1024T");
}

Amount parse_amount(std::string_view text) {
    if (!contains(text, "%")) return {.bytes = parse_size(text)};
    const double share = parse_quantity(text, share_units, "50%");
    if (share > 1) throw InputError(fmt::format("'{}' is more than the whole card", printable(text)));
    return {.share = share};
}

std::chrono::milliseconds parse_time(std::string_view text) {
    const double time = parse_quantity(text, time_units, "500ms, 30s or 2min");
    return std::chrono::milliseconds(whole(time, 30 * 24 * 3600e3, text, "30 days"));
}

bool parse_switch(std::string_view text) {
    const std::string word = lowercase(trim(text));
    if (is_one_of(word, "1 true yes on")) return true;
    if (is_one_of(word, "0 false no off")) return false;
    throw InputError(fmt::format("'{}' is not one of 1/0, true/false, yes/no, on/off", printable(text.substr(0, 80))));
}

std::string format_size(uint64_t bytes) {
    if (bytes < KiB) return fmt::format("{} B", bytes);
    const bool small = bytes < MiB;
    const double value = static_cast<double>(bytes) / static_cast<double>(small ? KiB : MiB);
    return fmt::format("{} {}",
                       value < 10 ? static_cast<double>(nearest(value * 10)) / 10 : static_cast<double>(nearest(value)),
                       small ? "KiB" : "MiB");
}

std::string format_time(std::chrono::nanoseconds time) {
    auto value = static_cast<double>(time.count());
    for (const char* unit : {"ns", "us", "ms"}) {
        if (value < 999.5) return fmt::format("{:.3g} {}", value, unit);
        value /= 1000;
    }
    return value < 100 ? fmt::format("{:.3g} s", value) : fmt::format("{:.0f} s", value);
}

std::string counted(uint64_t count, std::string_view noun) {
    if (count == 1) return fmt::format("1 {}", noun);
    return fmt::format("{} {}{}", count, noun, noun.ends_with('s') ? "es" : "s");
}

}  // namespace cuguard
