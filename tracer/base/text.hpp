// Small string helpers that the standard library lacks.
#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace cuguard {

std::string_view trim(std::string_view text);
std::string lowercase(std::string_view text);

/// The non-empty pieces between any of `separators`.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);

/// Whether `word` is among the blank-separated `words`.
bool is_one_of(std::string_view word, std::string_view words);

inline bool contains(std::string_view text, std::string_view part) { return text.find(part) != text.npos; }
inline std::string_view file_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }
std::string_view directory_of(std::string_view path);

/// The integer that makes up the whole of `text`.
template <class Integer>
std::optional<Integer> parse_integer(std::string_view text) {
    Integer value{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
    return value;
}

/// `text` as valid UTF-8 that a terminal shows and does not obey: control codes and stray bytes become \xNN.
std::string printable(std::string_view text);

/// `text` as one word of a shell command.
std::string shell_quoted(std::string_view text);

}  // namespace cuguard
