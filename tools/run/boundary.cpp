#include "tools/run/boundary.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <span>

#include "tools/run/program.hpp"
#include "tracer/base/system.hpp"
#include "tracer/base/text.hpp"
#include "tracer/base/units.hpp"

namespace cuguard {
namespace {

using Words = std::span<const std::string_view>;
using Advice = std::optional<std::string>;

struct Boundary {
    std::string_view programs;
    std::string_view needs;  ///< one of these words must follow, if there are any
    std::string_view way;    ///< {} is the program
};

constexpr Boundary boundaries[] = {
    {"docker podman", "compose exec start", "put cuguard in the container, as docs/containers.md shows"},
    {"docker podman", "run", "use `cuguard container --fix -- {} run ...`"},
    {"docker-compose podman-compose kubectl nerdctl", "up run exec start apply create",
     "put cuguard in the container, as docs/containers.md shows"},
    {"apptainer singularity", "run exec", "use `{} exec IMAGE /path/to/cuguard run --fix -- ...`"},
    {"sudo doas pkexec", "", "use `{} /path/to/cuguard run --fix -- ...`"},
    {"su", "", "use `su -c '/path/to/cuguard run --fix -- ...'`"},
    {"ssh", "", "use `ssh HOST cuguard run --fix -- ...`"},
};

constexpr std::string_view shells = "sh bash dash zsh ksh";
/// These run the rest of their line.
constexpr std::string_view prefixes = "env time nice nohup timeout stdbuf setsid exec command if then else do !";
constexpr int deepest_script = 3;

Advice in_command(Words words, int depth);

Advice never_arrives(std::string_view program, std::string_view way) {
    return fmt::format("what `{}` starts runs without cuguard; {}", program, fmt::format(fmt::runtime(way), program));
}

/// No shell grammar is needed to find the words that start commands, if a few may be missed.
Advice in_script(std::string_view text, int depth) {
    bool continued = false;
    for (const std::string_view line : split(text, "\n")) {
        if (std::exchange(continued, line.ends_with('\\'))) continue;
        for (const std::string_view command : split(line.substr(0, line.find('#')), ";&|")) {
            if (Advice advice = in_command(split(command, " \t"), depth)) return advice;
        }
    }
    return std::nullopt;
}

Advice in_command(Words words, int depth) {
    const auto is_cuguard = [](std::string_view word) { return file_name(word) == "cuguard"; };
    if (depth > deepest_script || std::ranges::any_of(words, is_cuguard)) return std::nullopt;
    for (; !words.empty(); words = words.subspan(1)) {
        const std::string_view word = words[0];
        if (word == "env" && words.size() > 1 && is_one_of(words[1], "-i - --ignore-environment")) {
            return never_arrives("env -i", "use `{} /path/to/cuguard run --fix -- ...`");
        }
        const bool is_operand = word.find_first_of("-0123456789") == 0 || contains(word, "=");
        if (!is_operand && !is_one_of(file_name(word), prefixes)) break;
    }
    if (words.empty()) return std::nullopt;

    const std::string_view program = file_name(words[0]);
    const Words arguments = words.subspan(1);
    // In `sudo docker run`, it is the container that cuguard must get into.
    if (Advice inner = program == "sudo" ? in_command(arguments, depth + 1) : std::nullopt) return inner;
    for (const Boundary& boundary : boundaries) {
        // What comes later belongs to the container's own command.
        const Words first = arguments.first(std::min<size_t>(arguments.size(), 2));
        const auto needed = [&](std::string_view word) { return is_one_of(word, boundary.needs); };
        if (is_one_of(program, boundary.programs) && (boundary.needs.empty() || std::ranges::any_of(first, needed))) {
            return never_arrives(program, boundary.way);
        }
    }
    std::string script = find_program(std::string(words[0]));
    if (is_one_of(program, shells)) {
        const auto operand = std::ranges::find_if(arguments, [](std::string_view w) { return !w.starts_with('-'); });
        if (operand == arguments.end()) return std::nullopt;
        if (operand != arguments.begin() && operand[-1].ends_with('c')) return in_script(*operand, depth + 1);
        script = *operand;
        std::error_code ignored;
        // Reading a pipe would take the shell's input from it.
        if (!std::filesystem::is_regular_file(script, ignored)) return std::nullopt;
    } else if (!is_one_of(file_name(interpreter_of(script)), shells)) {
        return std::nullopt;
    }
    return in_script(read_file(script, 64 * KiB), depth + 1);
}

}  // namespace

Advice boundary_in(const std::vector<std::string>& command) {
    return in_command(std::vector<std::string_view>(command.begin(), command.end()), 0);
}

}  // namespace cuguard
