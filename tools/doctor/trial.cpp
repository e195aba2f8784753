#include "tools/doctor/trial.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <ranges>

#include "tools/run/aftermath.hpp"
#include "tracer/base/text.hpp"
#include "tracer/diagnosis/verdict.hpp"
#include "tracer/host/runs.hpp"

asm(".pushsection .rodata\n"
    "python_trial_text: .incbin \"tools/doctor/trial.py\"\n"
    ".byte 0\n"
    ".popsection");
extern "C" [[gnu::visibility("hidden")]] const char python_trial_text[];

namespace cuguard {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

std::vector<Note> read_facts(const std::string& path) {
    std::vector<Note> facts;
    const std::string text = read_file(path, 16 * MiB);
    for (const std::string_view line : split(text, "\n")) {
        std::vector<std::string> words;
        for (const auto word : line | std::views::split('\t')) words.emplace_back(word.begin(), word.end());
        Note& fact = facts.emplace_back(Note{words[0]});
        for (size_t i = 1; i + 1 < words.size(); i += 2) fact.add(words[i], printable(words[i + 1]));
    }
    return facts;
}

std::string ending_of(int status, const std::string& output) {
    Process process;
    process.header.ending = WIFSIGNALED(status) ? format::Ending::signalled : format::Ending::exited;
    process.header.ending_code = WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status);
    const auto lines = split(output, "\n");
    return describe_ending(process) +
           (lines.empty() ? "" : ", after saying: " + printable(lines.back().substr(0, 300)));
}

}  // namespace

std::vector<TriedGpu> Trial::gpus() const {
    std::vector<TriedGpu> found;
    for (const Note& note : facts) {
        if (const auto device = from_note<fact::Device>(note)) found.push_back({*device});
        if (found.empty()) continue;
        Occupancy& occupancy = found.back().occupancy;
        if (const auto card = from_note<fact::Nvml>(note)) occupancy.card = *card;
        if (const auto holder = from_note<fact::Holder>(note)) occupancy.holders.push_back(*holder);
    }
    return found;
}

std::string_view python_trial() { return python_trial_text; }

Workshop::Workshop(std::chrono::milliseconds time_limit) : time_limit_(time_limit) {
    directory_ = output_directory({}) + "-doctor-XXXXXX";
    if (mkdtemp(directory_.data()) == nullptr) {
        throw InputError(fmt::format("cannot make a directory in {}: {}; set TMPDIR",
                                     printable(directory_of(directory_)), error_text(errno)));
    }
    signal(SIGCHLD, SIG_DFL);
    sigemptyset(&awaited_);
    for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM}) {
        struct sigaction action{};
        if (sigaction(number, nullptr, &action) == 0 && action.sa_handler != SIG_IGN) sigaddset(&awaited_, number);
    }
    sigprocmask(SIG_BLOCK, &awaited_, &usual_mask_);
    // cuDNN aborts when a part of it is missing.
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
}

Workshop::~Workshop() {
    std::error_code ignored;
    std::filesystem::remove_all(directory_, ignored);
    sigprocmask(SIG_SETMASK, &usual_mask_, nullptr);
}

pid_t Workshop::start(const std::vector<std::string>& command, const std::string& output) const {
    std::vector<char*> arguments(command.size() + 1);
    std::ranges::transform(command, arguments.begin(),
                           [](const std::string& word) { return const_cast<char*>(word.c_str()); });
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, output.c_str(), O_WRONLY | O_CREAT, 0600);
    posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
    posix_spawnattr_setsigmask(&attributes, &usual_mask_);
    pid_t pid = 0;
    const int error = posix_spawnp(&pid, arguments[0], &files, &attributes, arguments.data(), environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    if (error != 0) throw InputError(fmt::format("cannot run {}: {}", shell_quoted(command[0]), error_text(error)));
    return pid;
}

std::optional<int> Workshop::wait_for(pid_t pid, std::chrono::milliseconds limit) const {
    const auto deadline = steady_clock::now() + limit;
    int status = 0;
    while (waitpid(pid, &status, WNOHANG) == 0) {
        const auto left = deadline - steady_clock::now();
        if (left <= 0s) return std::nullopt;
        const timespec span{left / 1s, (left % 1s).count()};
        const int number = sigtimedwait(&awaited_, nullptr, &span);
        if (number < 0 || number == SIGCHLD) continue;
        kill(-pid, SIGKILL);
        wait_for(pid, 2s);
        throw Interrupted{number};
    }
    return status;
}

Trial Workshop::run(const std::vector<std::string>& command) {
    const std::string name = std::to_string(++trials_);
    const std::string run = fmt::format("{}/{}", directory_, name);
    setenv("CUGUARD_OUTPUT", directory_.c_str(), 1);
    setenv(internal_variable::run, name.c_str(), 1);
    setenv(facts_variable, (run + ".facts").c_str(), 1);

    Outcome outcome{.pid = start(command, run + ".output")};
    outcome.process_start = process_status(outcome.pid).value_or(ProcessStatus{}).start;
    const std::optional<int> status = wait_for(outcome.pid, time_limit_);
    kill(-outcome.pid, SIGKILL);
    // A process that is stuck inside the driver outlasts even that, so the wait for it is short.
    outcome.status = status ? *status : wait_for(outcome.pid, 2s).value_or(SIGKILL);
    explain_run({.log = LogLevel::off}, run, outcome);
    return {.facts = read_facts(run + ".facts"),
            .traces = traces_in(run).empty() ? std::vector<Trace>{} : load_traces(run),
            .ending = status ? ending_of(*status, read_file(run + ".output"))
                             : "did not finish in " + format_time(time_limit_),
            .timed_out = !status};
}

}  // namespace cuguard
