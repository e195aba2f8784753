#include "tools/doctor/doctor.hpp"

#include <fmt/format.h>

#include <filesystem>
#include <fstream>

#include "tools/common/launch.hpp"
#include "tools/doctor/findings.hpp"
#include "tracer/base/text.hpp"
#include "tracer/diagnosis/neighbours.hpp"
#include "tracer/host/machine.hpp"

namespace cuguard {
namespace {

std::chrono::milliseconds time_limit(const std::string& text) try {
    const auto limit = parse_time(text);
    if (limit.count() == 0) throw InputError("it must be more than 0");
    return limit;
} catch (const InputError& error) {
    throw InputError(fmt::format("--timeout: {}", error.what()));
}

/// People name the environment as often as its interpreter, and a shell leaves the ~ in --python=~/env.
std::string interpreter(std::string path) {
    if (trim(path).empty()) throw InputError("--python needs a value");
    const char* home = environment_value("HOME");
    if (path.starts_with("~/") && home != nullptr) path.replace(0, 1, home);
    std::error_code ignored;
    const std::string inside = path + "/bin/python";
    return std::filesystem::exists(inside, ignored) ? inside : path;
}

/// For trial.py: {"libcudnn": {"13": ["libcudnn.so.9"], ...}, ...}, newest first.
std::string sonames_by_cuda() {
    Json table;
    for (const Api api : {Api::driver, Api::runtime, Api::cublas, Api::cudnn}) {
        Json& names = table[std::string(library_stem(api))];
        for (int cuda = newest_cuda; cuda >= oldest_cuda; --cuda)
            names[std::to_string(cuda)] = sonames(api, cuda, cuda);
    }
    return table.dump();
}

/// The user's prevention settings stay, so `cuguard run --fix -- cuguard doctor` shows what --fix would do.
void prepare_trials(const Examination& examination, const std::string& directory) {
    export_settings({{"CUGUARD_DISABLE", "0"}, {"CUGUARD_LOG", "off"}, {"CUGUARD_STACKS", "none"}});
    preload_shim();
    for (const char* place : {"TMPDIR", "XDG_CACHE_HOME", "CUPY_CACHE_DIR", "KERAS_HOME"})
        setenv(place, directory.c_str(), 1);
    // A cache that is unusable stays as it is, since it may be the trouble.
    if (examination.cache.problem.empty()) setenv("CUDA_CACHE_PATH", (directory + "/jit-cache").c_str(), 1);
    setenv("DOCTOR_SONAMES", sonames_by_cuda().c_str(), 1);
    setenv("PYTHONDONTWRITEBYTECODE", "1", 1);
    // With these, no framework looks for a cloud's metadata server.
    setenv("NO_GCE_CHECK", "true", 1);
    setenv("JAX_PLATFORMS", "cuda", 1);
}

bool may_have_other_jobs(const Trial& machine) {
    const std::vector<TriedGpu> gpus = machine.gpus();
    if (gpus.empty()) return false;
    const auto& [card, holders] = gpus.front().occupancy;
    return why_not_idle(card, holders).has_value();
}

void try_frameworks(Workshop& workshop, const std::string& python, const std::string& script,
                    Examination& examination) {
    // A framework is tried as the job would run it, unless its pool could starve someone else.
    if (may_have_other_jobs(examination.trials.front().second)) {
        setenv("CUGUARD_GROWTH", "1", 1);
        examination.forced_growth = std::ranges::any_of(
            examination.python.all<trial_fact::Installed>(),
            [](const trial_fact::Installed& framework) { return is_one_of(framework.name, "tensorflow jax"); });
    }
    const auto run = [&](const std::string& step) {
        std::vector command{python, script, step};
        command.insert(command.end(), std::begin(cudnn_checks), std::end(cudnn_checks));
        return workshop.run(command);
    };
    bool any_for_cuda = false;
    for (const trial_fact::Installed& framework : examination.python.all<trial_fact::Installed>()) {
        const std::string& module = framework.name;
        Trial trial = run(module);
        any_for_cuda |= !trial.has<trial_fact::CpuOnly>();
        const std::string name =
            trial.has<trial_fact::Framework>() ? trial.first<trial_fact::Framework>().name : module;
        examination.trials.emplace_back(name, std::move(trial));
    }
    if (!any_for_cuda) examination.trials.emplace_back("Python", run("plain"));
}

Examination examine(Workshop& workshop, const std::optional<std::string>& python) {
    Examination examination{probe_environment(), probe_machine(), probe_host(), probe_cache()};
    prepare_trials(examination, workshop.directory());
    const std::string script = workshop.directory() + "/trial.py";
    if (python) {
        std::ofstream(script) << python_trial();
        examination.python = workshop.run({*python, script, "list"});
        if (!examination.python.has<trial_fact::Python>()) {
            throw InputError(fmt::format("{} is not a working Python 3.6 or later: it {}", shell_quoted(*python),
                                         examination.python.ending));
        }
    }
    const Trial machine =
        workshop.run({read_link("/proc/self/exe"), "doctor", "--trial", python ? "context" : "handles"});
    examination.trials.emplace_back("this machine", machine);
    // Even without a GPU the frameworks show which libraries they load, but a driver that hangs would hang each.
    if (python && !machine.timed_out) try_frameworks(workshop, *python, script, examination);
    return examination;
}

}  // namespace

int doctor(const DoctorOptions& options) try {
    if (!options.trial.empty()) try_machine(options.trial == "handles");
    const auto limit = time_limit(options.timeout);
    const auto python = options.python ? std::optional(interpreter(*options.python)) : std::nullopt;
    if (options.card) use_simulated_card(*options.card);

    Examination examination;
    Json findings;
    {
        // Printing can end this process, by SIGPIPE, so the workshop is cleared first.
        Workshop workshop(limit);
        examination = examine(workshop, python);
        findings = findings_json(examination);
    }
    options.json ? print_json(findings) : print_findings(findings, examination);
    return findings["ready"] == true ? 0 : 1;
} catch (const Interrupted& interrupted) {
    raise(interrupted.signal);
    return 128 + interrupted.signal;
}

}  // namespace cuguard
