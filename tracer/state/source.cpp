#include "tracer/state/source.hpp"

#include <sys/stat.h>

#include "tracer/base/system.hpp"
#include "tracer/base/text.hpp"
#include "tracer/state/origin.hpp"

namespace cuguard {
namespace {

constexpr size_t largest_file = 4 * MiB;
constexpr size_t longest_text = 110;

/// The path comes from a trace, so it may name anything.
bool is_unchanged_script(const std::string& path, const Process& process) {
    struct stat status{};
    if (!path.ends_with(".py") || stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return false;
    const uint64_t changed_ns = status.st_mtim.tv_sec * std::nano::den + status.st_mtim.tv_nsec;
    return changed_ns <= process.header.start_unix_ns;
}

/// Lines are counted from 1, and end as Python ends them.
std::string_view line_in(std::string_view text, uint32_t number) {
    for (; number > 1; --number) {
        const size_t end = text.find_first_of("\r\n");
        if (end == text.npos) return {};
        text.remove_prefix(end + (text.substr(end, 2) == "\r\n" ? 2 : 1));
    }
    return text.substr(0, text.find_first_of("\r\n"));
}

}  // namespace

std::string source_text(const State& state, const Stack& stack) {
    const std::optional<PythonFrame> frame = own_python_frame(stack);
    if (!frame || frame->line == 0) return {};
    const std::string path(frame->file);
    if (!is_unchanged_script(path, state.process)) return {};

    const std::string content = read_file(path, largest_file);
    std::string_view text = content;
    if (constexpr std::string_view byte_order_mark = "\xef\xbb\xbf"; text.starts_with(byte_order_mark)) {
        text.remove_prefix(byte_order_mark.size());
    }
    const std::string_view line = trim(line_in(text, frame->line));
    if (line.size() <= longest_text) return std::string(line);
    size_t cut = longest_text;
    while (cut > 0 && (line[cut] & 0xc0) == 0x80) --cut;
    return std::string(line.substr(0, cut)) + " ...";
}

}  // namespace cuguard
