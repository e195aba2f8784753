// The manual page and the shells' completions, from the options that the command line declares.
#pragma once

#include <string>
#include <vector>

namespace cuguard {

struct OptionHelp {
    std::vector<std::string> names;  ///< with their dashes; a positional has one, without
    std::string value;               ///< what the value is called; empty for a switch
    std::string help;

    bool is_positional() const { return !names.front().starts_with('-'); }
};

struct CommandHelp {
    std::string name;
    std::string help;
    std::string footer;
    std::vector<OptionHelp> options;
};

std::string manual_page(const std::string& summary, const std::vector<CommandHelp>& commands);

/// `shell` is bash, zsh or fish.
std::string completion_script(std::string_view shell, const std::vector<CommandHelp>& commands);

}  // namespace cuguard
