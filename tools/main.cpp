// The command line: each subcommand's options, and the one place where errors become exit statuses.
#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include "tools/dump/dump.hpp"
#include "tools/report/report.hpp"
#include "tools/run/run.hpp"
#include "tools/sim/card.hpp"
#include "tracer/text.hpp"

namespace cuguard {
namespace {

constexpr int unusable_input = 2;

struct Command {
    CLI::App* app;
    std::function<int()> action;
    int error_status = unusable_input;
};

void add_setting_flags(CLI::App& app, SettingFlags& given) {
    for (const Setting& setting : setting_table()) {
        if (setting.flags.empty()) continue;
        const std::string flags(setting.flags);
        const std::string variable(setting.variable);
        const std::string help = fmt::format("{}. Default: {}. Sets {}", setting.help, setting.fallback, variable);
        CLI::Option* option =
            setting.value.empty()
                ? app.add_flag_function(
                      flags, [&given, variable](int64_t on) { given[variable] = on > 0 ? "1" : "0"; }, help)
                : app.add_option_function<std::string>(
                         flags, [&given, variable](const std::string& value) { given[variable] = value; }, help)
                      ->type_name(std::string(setting.value));
        option->take_last()->group("Settings");
    }
}

void add_path(CLI::App& app, std::string& path) {
    app.add_option(
           "PATH", path,
           "A trace, a run, or a directory of runs, of which the latest is taken. Default: the output directory")
        ->type_name("");
}

Command add_run(CLI::App& parent, std::span<char*> arguments) {
    const auto options = std::make_shared<RunOptions>();
    CLI::App* app = parent.add_subcommand("run", "Run a command under cuguard");
    add_setting_flags(*app, options->settings);
    app->add_flag("--exec", options->exec, "Become the command instead of staying as its parent");
    app->add_option("--sim", options->card,
                    "Run on a simulated card, such as 6gb; --sim help lists the presets and keys")
        ->type_name("CARD");
    const CLI::Option* command =
        app->add_option("CMD", options->command, "The command and its arguments")->type_name("");
    app->positionals_at_end();
    app->footer(
        "Examples:\n  cuguard run -- python train.py\n  cuguard run --fix -- python train.py\n\n"
        "Exits as the command does; 125 if cuguard fails, 126 if the command cannot run, 127 if it is not found.");
    const auto action = [=] {
        // CLI11 takes a word such as [a,b] for a list, so it only counts the command's words.
        options->command.assign(arguments.end() - std::ranges::count(app->parse_order(), command), arguments.end());
        if (options->card && lowercase(*options->card) == "help") return fmt::print("{}", sim::card_help()), 0;
        if (options->command.empty()) throw InputError("name a command, as in: cuguard run -- python train.py");
        return run(*options);
    };
    return {app, action, run_failed};
}

Command add_report(CLI::App& parent) {
    const auto options = std::make_shared<ReportOptions>();
    CLI::App* app = parent.add_subcommand("report", "Explain a run, finished or still going");
    add_path(*app, options->path);
    app->add_flag("--json", options->json, "Print one JSON object");
    app->add_option("--html", options->html, "Write a page that works offline")->type_name("FILE");
    app->add_flag("--all", options->all, "List every process, GPU and call site");
    return {app, [options] { return report(*options); }};
}

Command add_dump(CLI::App& parent) {
    const auto options = std::make_shared<DumpOptions>();
    CLI::App* app = parent.add_subcommand("dump", "Print every call, with its arguments, result, time and state");
    add_path(*app, options->path);
    app->add_option("--format", options->format, "Default: text")
        ->transform(CLI::IsMember({"text", "jsonl", "perfetto"}, CLI::ignore_case));
    return {app, [options] { return dump(*options); }};
}

int dispatch(int argc, char** argv) {
    CLI::App app("Says why a cuDNN or cuBLAS handle could not be created and, on request, prevents it.", "cuguard");
    app.set_version_flag("-V,--version", "cuguard " CUGUARD_VERSION);
    app.require_subcommand(0, 1);
#if CLI11_VERSION_MAJOR * 100 + CLI11_VERSION_MINOR >= 206
    app.get_formatter()->enable_footer_formatting(false);
#endif
    app.footer("Start with: cuguard run -- python train.py");
    const Command commands[] = {add_run(app, {argv, argv + argc}), add_report(app), add_dump(app)};

    const auto chosen = [&] {
        return std::ranges::find_if(commands, [](const Command& c) { return c.app->parsed(); });
    };
    std::string message;
    try {
        app.parse(argc, argv);
        if (chosen() == std::end(commands)) return fmt::print(stderr, "{}", app.help()), unusable_input;
        const int status = chosen()->action();
        if (std::fflush(stdout) == 0) return status;
        message = "cannot write the output";
    } catch (const CLI::Success& done) {
        return app.exit(done);
    } catch (const CLI::ParseError& error) {
        const std::string command = chosen() != std::end(commands) ? chosen()->app->get_name() + " " : "";
        message = fmt::format("{}; see `cuguard {}--help`", printable(error.what()), command);
    } catch (const std::exception& error) {
        message = error.what();
    }
    std::fprintf(stderr, "cuguard: %s\n", message.c_str());
    return chosen() != std::end(commands) ? chosen()->error_status : unusable_input;
}

}  // namespace
}  // namespace cuguard

int main(int argc, char** argv) { return cuguard::dispatch(argc, argv); }
