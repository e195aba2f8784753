#include "tracer/base/text.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace cuguard {
namespace {

/// The length of the character that starts `text`, or 0 if it is malformed or a control code.
size_t printable_length(std::string_view text) {
    const auto lead = static_cast<unsigned char>(text[0]);
    if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
    const size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
    if (lead < 0xc2 || lead > 0xf4 || text.size() < length) return 0;
    char32_t code = lead & (0x7fU >> length);
    for (const char next : text.substr(1, length - 1)) {
        if ((next & 0xc0) != 0x80) return 0;
        code = code << 6 | (next & 0x3f);
    }
    constexpr char32_t least[] = {0, 0, 0xa0, 0x800, 0x10000};
    const bool surrogate = code >= 0xd800 && code <= 0xdfff;
    const bool reorders_text = (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
    return code >= least[length] && code <= 0x10ffff && !surrogate && !reorders_text ? length : 0;
}

}  // namespace

std::string_view trim(std::string_view text) {
    constexpr std::string_view blanks = " \t\r\n";
    text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
    return text.substr(0, text.find_last_not_of(blanks) + 1);
}

std::string lowercase(std::string_view text) {
    std::string lower(text);
    for (char& c : lower) {
        if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
    }
    return lower;
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
    std::vector<std::string_view> pieces;
    while (!text.empty()) {
        const size_t length = std::min(text.find_first_of(separators), text.size());
        if (length > 0) pieces.push_back(text.substr(0, length));
        text.remove_prefix(std::min(length + 1, text.size()));
    }
    return pieces;
}

bool is_one_of(std::string_view word, std::string_view words) {
    for (size_t at = words.find(word); at != words.npos && !word.empty(); at = words.find(word, at + 1)) {
        const size_t end = at + word.size();
        const bool is_whole = (at == 0 || words[at - 1] == ' ') && (end == words.size() || words[end] == ' ');
        if (is_whole) return word.find(' ') == word.npos;
    }
    return false;
}

std::string_view directory_of(std::string_view path) {
    const size_t slash = path.rfind('/');
    return slash == path.npos ? "." : path.substr(0, std::max<size_t>(slash, 1));
}

std::string printable(std::string_view text) {
    std::string shown;
    while (!text.empty()) {
        const size_t length = printable_length(text);
        if (length > 0) {
            shown += text.substr(0, length);
        } else {
            shown += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
        }
        text.remove_prefix(std::max<size_t>(length, 1));
    }
    return shown;
}

std::string shell_quoted(std::string_view text) {
    constexpr std::string_view plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=/.,:@%";
    if (!text.empty() && text.find_first_not_of(plain) == text.npos) return std::string(text);
    // Only $'...' gives the escapes of printable() their meaning back.
    const bool escaped = printable(text) != text;
    std::string body;
    for (const char c : text) {
        if (escaped && (c == '\\' || c == '\'')) body += '\\';
        body += c == '\'' && !escaped ? std::string("'\\''") : std::string(1, c);
    }
    return fmt::format("{}'{}'", escaped ? "$" : "", printable(body));
}

}  // namespace cuguard
