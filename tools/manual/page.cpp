#include <fmt/format.h>
#include <fmt/ranges.h>

#include "tools/manual/manual.hpp"
#include "tracer/base/settings.hpp"

namespace cuguard {
namespace {

/// Text that roff shows as it is, at the start of a line too.
std::string roff(std::string_view text) {
    std::string escaped = "\\&";
    for (const char c : text) {
        escaped += c == '\\' ? "\\e" : c == '-' ? "\\-" : c == '\n' ? "\n.br\n\\&" : std::string(1, c);
    }
    return escaped;
}

std::string entry(std::string_view term, std::string_view value, std::string_view text) {
    return fmt::format(".TP\n\\fB{}\\fR \\fI{}\\fR\n{}\n", roff(term), roff(value), roff(text));
}

std::string synopsis(const CommandHelp& command) {
    std::string line = fmt::format("\\fBcuguard {}\\fR [\\fIOPTIONS\\fR]", command.name);
    for (const OptionHelp& option : command.options) {
        if (!option.is_positional()) continue;
        line += fmt::format(fmt::runtime(option.names[0] == "CMD" ? " \\-\\- \\fI{}\\fR..." : " [\\fI{}\\fR]"),
                            option.names[0]);
    }
    return line;
}

}  // namespace

std::string manual_page(const std::string& summary, const std::vector<CommandHelp>& commands) {
    std::string page = ".TH CUGUARD 1 \"\" \"cuguard " CUGUARD_VERSION "\"\n.nh\n.ad l\n";
    page += fmt::format(".SH NAME\ncuguard \\- {}\n.SH SYNOPSIS\n", roff(summary));
    for (const CommandHelp& command : commands) page += synopsis(command) + "\n.br\n";
    page += ".SH COMMANDS\n";
    for (const CommandHelp& command : commands) {
        page += fmt::format(".SS cuguard {}\n{}.\n", command.name, roff(command.help));
        for (const OptionHelp& option : command.options) {
            page += entry(fmt::format("{}", fmt::join(option.names, ", ")), option.value, option.help);
        }
        if (!command.footer.empty()) page += fmt::format(".PP\n{}\n", roff(command.footer));
    }
    page += ".SH ENVIRONMENT\nThese also work with nothing but \\fBLD_PRELOAD=\\fIPREFIX\\fB/lib/libcuguard.so\\fR.\n";
    for (const Setting& setting : setting_table()) {
        page += entry(setting.variable, setting.value, fmt::format("{}. Default: {}", setting.help, setting.fallback));
    }
    return page + ".SH SEE ALSO\nThe pages in \\fIPREFIX\\fR/share/doc/cuguard/docs.\n";
}

}  // namespace cuguard
