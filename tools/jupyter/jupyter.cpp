#include "tools/jupyter/jupyter.hpp"

#include <fmt/format.h>

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "tools/run/program.hpp"
#include "tools/sim/card.hpp"
#include "tracer/base/system.hpp"
#include "tracer/base/text.hpp"

namespace cuguard {
namespace {

/// Where Jupyter looks for a user's own kernels.
std::filesystem::path kernels_directory() {
    constexpr std::pair<std::string_view, std::string_view> places[] = {{"JUPYTER_DATA_DIR", "kernels"},
                                                                        {"XDG_DATA_HOME", "jupyter/kernels"},
                                                                        {"HOME", ".local/share/jupyter/kernels"}};
    for (const auto& [variable, below] : places) {
        const char* base = environment_value(variable);
        if (base != nullptr && *base != '\0') return std::filesystem::path(base) / below;
    }
    throw InputError("HOME is not set, so there is no place for the kernel");
}

}  // namespace

int add_kernel(const JupyterOptions& options) {
    const Settings settings = export_settings(options.settings);
    const std::string name = lowercase(trim(options.name));
    if (name.empty() || name[0] == '.' ||
        name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789._-") != name.npos) {
        throw InputError(fmt::format("--name: '{}' may have only letters, digits and . _ -", printable(name)));
    }
    const std::string python = find_program(options.python);
    if (python.empty()) throw InputError(fmt::format("--python: there is no {}", printable(options.python)));
    if (std::system((shell_quoted(python) + " -c 'import ipykernel' 2>/dev/null").c_str()) != 0) {
        throw InputError(fmt::format("{0} has no ipykernel; run `{0} -m pip install ipykernel`", shell_quoted(python)));
    }

    // A kernel watches its parent to know when Jupyter has gone, so cuguard must not stand between them.
    std::vector<std::string> command{read_link("/proc/self/exe"), "run", "--exec"};
    if (options.card) command.insert(command.end(), {"--sim", to_string(sim::parse_card(*options.card))});
    // Capturing is what brings the verdict from the kernel's stderr into the cell, and some images turn it off.
    command.insert(command.end(), {"--", absolute_path(python), "-m", "ipykernel_launcher", "-f", "{connection_file}",
                                   "--IPKernelApp.capture_fd_output=True"});
    SettingFlags variables = options.settings;
    // The kernel starts in the notebook's directory.
    if (variables.contains("CUGUARD_OUTPUT") && settings.write_trace) variables["CUGUARD_OUTPUT"] = settings.output;
    if (variables.contains("CUGUARD_LOG_FILE")) variables["CUGUARD_LOG_FILE"] = settings.log_file;
    const std::string title = fmt::format("Python ({}{})", name, options.card ? ", simulated card" : "");
    const nlohmann::json kernel{{"argv", command}, {"display_name", title}, {"language", "python"}, {"env", variables}};

    const std::filesystem::path directory = kernels_directory() / name;
    std::filesystem::create_directories(directory);
    if (!(std::ofstream(directory / "kernel.json") << kernel.dump(2) << '\n' << std::flush)) {
        throw InputError(fmt::format("cannot write in {}: {}", printable(directory.native()), error_text(errno)));
    }
    fmt::print("Added the kernel \"{}\", in {}. Choose it in the notebook's Kernel menu.\n", title,
               printable(directory.native()));
    return 0;
}

}  // namespace cuguard
