#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "tools/manual/manual.hpp"
#include "tracer/base/text.hpp"

namespace cuguard {
namespace {

bool names_a_file(const OptionHelp& option) { return is_one_of(option.value, "DIR FILE EXE"); }

bool takes_a_command(const CommandHelp& command) {
    return std::ranges::any_of(command.options, [](const OptionHelp& option) { return option.names[0] == "CMD"; });
}

/// The words that an option allows, if its value is shown as {a,b}.
std::string choices(const OptionHelp& option) {
    return option.value.starts_with('{') ? fmt::format("{}", fmt::join(split(option.value, "{,}"), " ")) : "";
}

/// The start of a help text, without the characters that the shells' formats give a meaning.
std::string brief(const std::string& help) {
    std::string text = help.substr(0, std::min(help.find(". "), help.find_first_of(":;")));
    std::erase_if(text, [](char c) { return contains("[]'\"\\`$", std::string_view(&c, 1)); });
    return text;
}

std::string for_bash(const std::vector<CommandHelp>& commands) {
    std::string names;
    std::string cases;
    for (const CommandHelp& command : commands) {
        names += command.name + " ";
        std::string words;
        for (const OptionHelp& option : command.options) {
            words += option.is_positional() ? choices(option) : fmt::format("{}", fmt::join(option.names, " "));
            words += " ";
            if (option.is_positional() || option.value.empty()) continue;
            for (const std::string& name : option.names) {
                cases.insert(0, fmt::format("    {}:{}) words='{}'{} ;;\n", command.name, name, choices(option),
                                            names_a_file(option) ? "" : "; compopt +o default 2>/dev/null"));
            }
        }
        cases += fmt::format("    {}:*) words='{}' ;;\n", command.name, trim(words));
    }
    return fmt::format(R"script(_cuguard() {{
    local i words= current=${{COMP_WORDS[COMP_CWORD]}}
    for ((i = 2; i < COMP_CWORD; i++)); do
        [[ ${{COMP_WORDS[i]}} == -- ]] || continue
        if declare -F _command_offset >/dev/null; then
            _command_offset $((i + 1))
        elif ((i + 1 == COMP_CWORD)); then
            mapfile -t COMPREPLY < <(compgen -c -- "$current")
        fi
        return
    done
    case ${{COMP_WORDS[1]}}:${{COMP_WORDS[COMP_CWORD - 1]}} in
{}    esac
    ((COMP_CWORD > 1)) || words='{}--help --version'
    mapfile -t COMPREPLY < <(compgen -W "$words" -X "$([[ $current == -* ]] || echo '-*')" -- "$current")
}}
complete -o default -F _cuguard cuguard
)script",
                       cases, names);
}

std::string for_zsh(const std::vector<CommandHelp>& commands) {
    std::string names;
    std::string cases;
    for (const CommandHelp& command : commands) {
        names += fmt::format(" '{}:{}'", command.name, brief(command.help));
        cases += command.name + ") _arguments -S";
        for (const OptionHelp& option : command.options) {
            const std::string action = !choices(option).empty()                         ? "(" + choices(option) + ")"
                                       : names_a_file(option) || option.is_positional() ? "_files"
                                                                                        : " ";
            for (const std::string& name : option.names) {
                cases += name == "CMD"            ? " '*::command:_normal'"
                         : option.is_positional() ? fmt::format(" ':{}:{}'", name, action)
                                                  : fmt::format(" '{}[{}]{}'", name, brief(option.help),
                                                                option.value.empty() ? "" : ":value:" + action);
            }
        }
        cases += " ;;\n";
    }
    return fmt::format(R"(#compdef cuguard
if ((CURRENT == 2)); then
    local -a subcommands=({})
    _describe command subcommands
    return
fi
shift words
((CURRENT--))
case $words[1] in
{}esac
)",
                       names, cases);
}

std::string for_fish(const std::vector<CommandHelp>& commands) {
    std::string script;
    for (const CommandHelp& command : commands) {
        script += fmt::format("complete -c cuguard -f -n __fish_use_subcommand -a {} -d '{}'\n", command.name,
                              brief(command.help));
        const std::string start = fmt::format("complete -c cuguard -n '__fish_seen_subcommand_from {}'", command.name);
        if (takes_a_command(command)) script += start + " -a '(__fish_complete_subcommand --fcs-skip=2)'\n";
        for (const OptionHelp& option : command.options) {
            if (option.is_positional() && choices(option).empty()) continue;
            script += start;
            for (const std::string& name : option.names) {
                if (name.starts_with("--")) script += " -l " + name.substr(2);
                if (name.size() == 2) script += " -s " + name.substr(1);
            }
            if (!option.value.empty()) script += names_a_file(option) ? " -r" : " -x -a '" + choices(option) + "'";
            script += fmt::format(" -d '{}'\n", brief(option.help));
        }
    }
    return script;
}

}  // namespace

std::string completion_script(std::string_view shell, const std::vector<CommandHelp>& commands) {
    return (shell == "bash" ? for_bash : shell == "zsh" ? for_zsh : for_fish)(commands);
}

}  // namespace cuguard
