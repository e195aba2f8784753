// Whether the loader will put the library into a program.
#pragma once

#include <optional>
#include <string>

namespace cuguard {

/// The file that execvp would run, or nothing.
std::string find_program(const std::string& name);

/// The interpreter that a script's first line names, or nothing. It looks through env.
std::string interpreter_of(const std::string& path);

struct Obstacle {
    std::string explanation;
    bool chokes = false;  ///< whether the program's loader would fail or complain at LD_PRELOAD, and not just ignore it
};

/// What keeps the library out of the program that `name` means, or out of a script's interpreter.
std::optional<Obstacle> obstacle_in(const std::string& name);

}  // namespace cuguard
