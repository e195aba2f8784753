// The findings, for a terminal.
#include <fmt/ranges.h>

#include "tools/doctor/findings.hpp"

namespace cuguard {
namespace {

/// The JSON has the rest, such as each part of cuDNN.
constexpr Api libraries_shown[] = {Api::driver, Api::runtime, Api::cublas, Api::cudnn};

void row(std::string_view label, std::string_view text) { fmt::print("{:11}{}\n", label, text); }

std::string text(const Json& value, std::string_view otherwise = "unknown") {
    return value.is_null() ? std::string(otherwise) : value.get<std::string>();
}

std::string size(const Json& bytes) { return bytes.is_null() ? "an unknown amount" : format_size(bytes); }

void print_machine(const Json& findings) {
    const Json& driver = findings["driver"];
    row("Driver", driver["cuda"].is_null()
                      ? "none that answers"
                      : fmt::format("{}, for CUDA up to {}", text(driver["version"], "present"), text(driver["cuda"])));
    row("Kernel", fmt::format("module {}; GPU nodes in /dev: {}{}", text(driver["kernel_module"], "not seen"),
                              driver["gpu_nodes"].get<int>(), driver["container"] == true ? "; in a container" : ""));
    for (const Json& gpu : findings["gpus"]) {
        row(fmt::format("GPU {}", gpu["device"].get<int>()),
            fmt::format("{}, compute capability {}, {} with {} free", text(gpu["name"]), text(gpu["capability"]),
                        size(gpu["total_bytes"]), size(gpu["free_bytes"])));
        for (const Json& holder : gpu["holders"]) row("", text(holder["text"]));
        if (!gpu["holders_unknown"].is_null()) row("", "Who holds it is unknown: " + text(gpu["holders_unknown"]));
    }
    const Json& cache = findings["jit_cache"];
    row("JIT cache", text(cache["path"], "none") + (cache["problem"].is_null() ? "" : " " + text(cache["problem"])));
    const char* label = "Variables";
    for (const auto& [name, value] : findings["environment"].items())
        row(std::exchange(label, ""), fmt::format("{}={}", name, text(value)));
    if (const Json& python = findings["python"]; !python.is_null())
        row("Python", fmt::format("{}, {}", text(python["version"]), text(python["path"])));
}

void print_copies(const Json& libraries, std::string_view name) {
    std::vector<std::string> lines;
    for (const Json& copy : libraries) {
        if (copy["name"] != name) continue;
        const std::vector<std::string> users = copy["loaded_by"];
        const std::string use = users.empty() ? "not loaded" : fmt::format("loaded for {}", fmt::join(users, ", "));
        lines.insert(users.empty() ? lines.end() : lines.begin(),
                     fmt::format("{} ({}): {}", text(copy["path"]), text(copy["source"]), use));
    }
    if (lines.empty()) lines.emplace_back("none found");
    for (const std::string& line : lines) row(std::exchange(name, ""), line);
}

void print_trial(const Json& trial, bool is_explained) {
    fmt::print("Trial of {}: {}\n", text(trial["name"]), trial["ready"] == true ? "passed" : "failed");
    for (const Json& made : trial["made"]) {
        const std::chrono::nanoseconds time(made.value("duration_ns", int64_t{0}));
        fmt::print("  a {} took {}{}\n", text(made["what"]), size(made["bytes"]),
                   time.count() > 0 ? ", in " + format_time(time) : "");
    }
    if (!trial["problem"].is_null() && !is_explained) fmt::print("  {}\n", text(trial["problem"]));
}

/// Prints each trial, and then each cause once.
void print_trials(const Json& findings, const Examination& examination) {
    std::vector<Verdict> verdicts;
    size_t next = 0;
    for (const auto& [name, trial] : examination.trials) {
        // Such a framework has a note in place of a trial.
        if (trial.has<trial_fact::CpuOnly>()) continue;
        bool is_explained = false;
        for (const Trace& trace : trial.traces) {
            if (trial.has<trial_fact::Ready>()) break;
            for (Verdict& verdict : unrecovered(diagnose(trace.state))) {
                is_explained |= !verdict.likely && verdict.cause != "unknown" && !trial.timed_out;
                verdict.count = 1;  // How often a trial repeated a call is its own affair.
                verdicts.push_back(std::move(verdict));
            }
        }
        print_trial(findings["trials"].at(next++), is_explained);
    }
    for (const Verdict& verdict : unrecovered(verdicts)) fmt::print("\n{}\n", fmt::join(lines_of(verdict), "\n"));
}

}  // namespace

void print_findings(const Json& findings, const Examination& examination) {
    print_machine(findings);
    fmt::print("\n");
    for (const Api api : libraries_shown) print_copies(findings["libraries"], library_stem(api));
    fmt::print("\n");
    print_trials(findings, examination);
    for (const Json& note : findings["notes"])
        fmt::print("\nnote: {}\nfix: {}\n", text(note["saw"]), text(note["fix"]));

    const bool ready = findings["ready"];
    fmt::print("\n{}{}{}.\n", ready ? "The context and the handles were made" : "The handles were not made",
               findings["simulated"] == true ? " (the card is simulated)" : "",
               ready && !findings["notes"].empty() ? ", but see the notes" : "");
    if (findings["python"].is_null())
        fmt::print("A Python environment may have libraries of its own; check it with --python EXE.\n");
    if (std::ranges::any_of(examination.trials, [](const auto& trial) { return trial.second.timed_out; }))
        fmt::print("If a longer --timeout does not help, the driver hangs: see what `dmesg` says of NVRM.\n");
}

}  // namespace cuguard
