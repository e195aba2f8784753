// The command line: each subcommand's options, and the one place where errors become exit statuses.
#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include "tools/container/container.hpp"
#include "tools/doctor/doctor.hpp"
#include "tools/dump/dump.hpp"
#include "tools/jupyter/jupyter.hpp"
#include "tools/manual/manual.hpp"
#include "tools/replay/replay.hpp"
#include "tools/report/report.hpp"
#include "tools/run/afterword.hpp"
#include "tools/run/run.hpp"
#include "tools/sim/card.hpp"
#include "tracer/base/text.hpp"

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

/// Returns what gives the command's words, once parsed.
auto add_command(CLI::App& app, std::span<char*> arguments, const std::string& help) {
    const CLI::Option* command =
        app.add_option_function<std::vector<std::string>>("CMD", [](const auto&) {}, help)->type_name("");
    app.positionals_at_end();
    // CLI11 takes a word such as [a,b] for a list, so it only counts the words.
    return [=, &app] {
        return std::vector<std::string>(arguments.end() - std::ranges::count(app.parse_order(), command),
                                        arguments.end());
    };
}

Command add_run(CLI::App& parent, std::span<char*> arguments) {
    const auto options = std::make_shared<RunOptions>();
    CLI::App* app = parent.add_subcommand("run", "Run a command under cuguard");
    add_setting_flags(*app, options->settings);
    app->add_flag("--exec", options->exec, "Become the command instead of staying as its parent");
    app->add_option("--sim", options->card,
                    "Run on a simulated card, such as 6gb; --sim help lists the presets and keys")
        ->type_name("CARD");
    app->add_option(afterword_option, options->afterword)->group("");
    const auto command = add_command(*app, arguments, "The command and its arguments");
    app->footer(
        "Examples:\n  cuguard run -- python train.py\n  cuguard run --fix -- python train.py\n\n"
        "Exits as the command does; 125 if cuguard fails, 126 if the command cannot run, 127 if it is not found.");
    const auto action = [=] {
        options->command = command();
        if (options->afterword) {
            write_afterword(*options->afterword);
            return 0;
        }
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

Command add_replay(CLI::App& parent) {
    const auto options = std::make_shared<ReplayOptions>();
    CLI::App* app =
        parent.add_subcommand("replay", "Issue the recorded calls again, to try a cure without the program");
    add_path(*app, options->path);
    add_setting_flags(*app, options->settings);
    CLI::Option* card = app->add_option("--sim", options->card,
                                        "Change parts of the rebuilt card, as in size=8G; --sim help lists them")
                            ->type_name("CARD");
    CLI::Option* gpu = app->add_flag("--gpu", options->gpu, "Use this machine's GPU, which must be idle");
    gpu->excludes(card);
    app->add_flag("--find-reserve", options->find_reserve, "Search for the least --reserve that gets through");
    app->add_flag("--example", options->example, "Replay the trace that comes with cuguard")->excludes("PATH");
    app->add_flag("--json", options->json, "Print one JSON object");
    app->add_option("--player", options->player)->group("");
    app->footer(
        "Examples:\n  cuguard replay --example\n  cuguard replay --example --reserve 640M\n\n"
        "Exits with 0 if no failure is left, 1 if one is or may be, and 2 for unusable input.");
    return {app, [options] { return replay(*options); }};
}

Command add_doctor(CLI::App& parent) {
    const auto options = std::make_shared<DoctorOptions>();
    CLI::App* app = parent.add_subcommand("doctor", "Check a machine or a Python environment before a run");
    app->add_option("--python", options->python, "Try this interpreter's frameworks and libraries")->type_name("EXE");
    app->add_flag("--json", options->json, "Print one JSON object");
    app->add_option("--timeout", options->timeout, "For each trial. Default: " + options->timeout)->type_name("TIME");
    app->add_option("--sim", options->card, "Use a simulated card, as with run")->type_name("CARD");
    app->add_option("--trial", options->trial)->group("");
    app->footer("Exits 0 if a context and handles were made, 1 if they were not, and 2 for unusable input.");
    return {app, [options] { return doctor(*options); }};
}

Command add_container(CLI::App& parent, std::span<char*> arguments) {
    const auto options = std::make_shared<RunOptions>();
    CLI::App* app = parent.add_subcommand("container", "Run a container under cuguard, keeping its image's entrypoint");
    add_setting_flags(*app, options->settings);
    app->add_option("--sim", options->card, "Run on a simulated card")->type_name("CARD");
    const auto command = add_command(*app, arguments, "A whole `docker run` or `podman run` command");
    app->footer("Example:\n  cuguard container --fix -- docker run --gpus all IMAGE");
    const auto action = [=]() -> int {
        options->command = command();
        run_container(*options);
    };
    return {app, action, run_failed};
}

Command add_jupyter(CLI::App& parent) {
    const auto options = std::make_shared<JupyterOptions>();
    CLI::App* app = parent.add_subcommand("jupyter", "Add a Jupyter kernel that runs under cuguard");
    add_setting_flags(*app, options->settings);
    app->add_option("--sim", options->card, "Run the kernel on a simulated card")->type_name("CARD");
    app->add_option("--python", options->python, "The kernel's interpreter. Default: python3")->type_name("EXE");
    app->add_option("--name", options->name, "The kernel's name. Default: cuguard")->type_name("NAME");
    return {app, [options] { return add_kernel(*options); }};
}

std::vector<CommandHelp> describe_commands(const CLI::App& parent) {
    std::vector<CommandHelp> commands;
    for (const CLI::App* app : parent.get_subcommands({})) {
        CommandHelp& command = commands.emplace_back(app->get_name(), app->get_description(), app->get_footer());
        for (const CLI::Option* option : app->get_options()) {
            if (option->get_group().empty()) continue;  // hidden
            // A value with choices is shown as TEXT:{a,b}.
            const std::string type = option->get_expected_max() > 0 ? option->get_type_name() : "";
            OptionHelp help{{}, type.substr(type.find(':') + 1), option->get_description()};
            for (const std::string& name : option->get_snames()) help.names.push_back("-" + name);
            for (const std::string& name : option->get_lnames()) help.names.push_back("--" + name);
            if (help.names.empty()) help.names.push_back(option->get_name());
            command.options.push_back(help);
        }
    }
    return commands;
}

Command add_manual(CLI::App& parent) {
    const auto action = [&parent] {
        return fmt::print("{}", manual_page(parent.get_description(), describe_commands(parent))), 0;
    };
    return {parent.add_subcommand("manual", "Print the manual page, for `man -l -`"), action};
}

Command add_completion(CLI::App& parent) {
    const auto shell = std::make_shared<std::string>();
    CLI::App* app = parent.add_subcommand("completion", "Print a shell's completion script");
    app->add_option("SHELL", *shell, "The shell")
        ->required()
        ->transform(CLI::IsMember({"bash", "zsh", "fish"}, CLI::ignore_case));
    return {app,
            [&parent, shell] { return fmt::print("{}", completion_script(*shell, describe_commands(parent))), 0; }};
}

int dispatch(int argc, char** argv) {
    CLI::App app("Says why a cuDNN or cuBLAS handle could not be created and, on request, prevents it.", "cuguard");
    app.set_version_flag("-V,--version", "cuguard " CUGUARD_VERSION);
    app.require_subcommand(0, 1);
#if CLI11_VERSION_MAJOR * 100 + CLI11_VERSION_MINOR >= 206
    app.get_formatter()->enable_footer_formatting(false);
#endif
    app.footer("Start with: cuguard run -- python train.py");
    const std::span arguments(argv, argc);
    const Command commands[] = {
        add_run(app, arguments),       add_report(app),  add_dump(app),   add_replay(app),     add_doctor(app),
        add_container(app, arguments), add_jupyter(app), add_manual(app), add_completion(app),
    };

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
