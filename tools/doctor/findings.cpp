#include "tools/doctor/findings.hpp"

#include <fmt/ranges.h>
#include <unistd.h>

#include <set>

#include "tracer/base/settings.hpp"
#include "tracer/base/text.hpp"
#include "tracer/calls/frameworks.hpp"
#include "tracer/calls/libraries.hpp"
#include "tracer/diagnosis/neighbours.hpp"
#include "tracer/diagnosis/provenance.hpp"
#include "tracer/diagnosis/verdict.hpp"
#include "tracer/host/machine.hpp"

namespace cuguard {
namespace {

void add_note(Json& notes, const std::string& saw, const std::string& fix) {
    const Json note{{"saw", printable(saw)}, {"fix", printable(fix)}};
    if (std::ranges::count(notes, note) == 0) notes.push_back(note);
}

bool is_in_conda_environment(std::string_view path) {
    for (std::string_view parent = directory_of(path); parent.size() > 1; parent = directory_of(parent)) {
        if (access(fmt::format("{}/conda-meta", parent).c_str(), F_OK) == 0) return true;
    }
    return false;
}

/// `path` has its links resolved, so those of LD_LIBRARY_PATH are resolved too.
Provenance provenance_of(const std::string& path, const Examination& examination) {
    std::string library_path;
    for (const std::string_view entry : split(examination.environment.value("LD_LIBRARY_PATH"), ":;")) {
        library_path += real_path(std::string(entry)) + ":";
    }
    return {path, library_path, is_in_conda_environment(path)};
}

std::set<std::string> loaded_by(const Trial& trial) {
    std::set<std::string> paths;
    for (const trial_fact::Loaded& file : trial.all<trial_fact::Loaded>()) {
        if (gpu_library(file.path)) paths.emplace(file.path);
    }
    return paths;
}

Json libraries_json(const Examination& examination) {
    std::map<std::string, Json> users;
    std::vector<std::string> directories;
    for (const auto& [name, trial] : examination.trials) {
        for (const std::string& path : loaded_by(trial)) {
            users[path].push_back(name);
            if (provenance_of(path, examination).installer != Provenance::Installer::simulated_card)
                directories.emplace_back(directory_of(path));
        }
    }
    for (const trial_fact::Directory& directory : examination.python.all<trial_fact::Directory>())
        directories.emplace_back(directory.path);
    for (const fact::Copy& copy : probe_copies(directories)) {
        const std::string& found = copy.path;
        users.try_emplace(printable(gpu_library(real_path(found)) ? real_path(found) : found), Json::array());
    }
    Json libraries = Json::array();
    for (const auto& [path, loaders] : users) {
        libraries.push_back({{"name", library_name(path).stem},
                             {"path", path},
                             {"source", provenance_of(path, examination).source()},
                             {"loaded_by", loaders}});
    }
    return libraries;
}

/// A family whose parts come from several directories works only while they happen to be one release.
void note_scattered_parts(const std::string& name, const Trial& trial, Json& notes) {
    std::map<std::string, std::set<std::string>> homes;
    for (const std::string& path : loaded_by(trial)) {
        const LibraryName library = library_name(path);
        homes[LibraryName{library.family(), library.version}.with_major()].emplace(directory_of(path));
    }
    for (const auto& [family, directories] : homes) {
        if (directories.size() < 2) continue;
        add_note(notes, fmt::format("For {}, parts of {} come from {}.", name, family, fmt::join(directories, " and ")),
                 "keep one complete release within reach; try without LD_LIBRARY_PATH first");
    }
    if (trial.has<trial_fact::Mismatch>()) {
        add_note(notes,
                 fmt::format("{} says that cuDNN's parts are of different versions.",
                             trial.first<trial_fact::Mismatch>().call),
                 "reinstall cuDNN, whole, in one directory");
    }
}

void note_shadowed_packages(const Json& libraries, Json& notes) {
    for (const Json& winner : libraries) {
        if (winner["loaded_by"].empty() || winner["source"] != "LD_LIBRARY_PATH") continue;
        const auto path = winner["path"].get<std::string>();
        const LibraryName name = library_name(path);
        if (!name.is(Api::cudnn) && !name.is(Api::cublas)) continue;
        for (const Json& loser : libraries) {
            const auto other = loser["path"].get<std::string>();
            const bool packaged = loser["source"] == "pip" || loser["source"] == "conda";
            if (!packaged || library_name(other).with_major() != name.with_major()) continue;
            add_note(notes, fmt::format("{} is loaded in place of the environment's own {}.", path, other),
                     fmt::format("take {} out of LD_LIBRARY_PATH", shell_quoted(directory_of(path))));
        }
    }
}

/// What would have been a verdict, had the trial ended badly after it got its handles.
void note_late_failures(const Trial& trial, Json& notes) {
    for (const Trace& trace : trial.traces) {
        State state = trace.state;
        state.process.header.ending_code = 1;
        for (const Verdict& verdict : unrecovered(diagnose(state))) {
            add_note(notes, fmt::format("{}: {}", verdict.cause, fmt::join(verdict.evidence, " ")),
                     fmt::format("{}", fmt::join(verdict.advice, "; ")));
        }
    }
}

void note_surroundings(const Examination& examination, Json& notes) {
    if (const fact::Cache& cache = examination.cache; !cache.problem.empty()) {
        add_note(notes, fmt::format("The JIT cache is unusable: {} {}.", cache.path, cache.problem),
                 "make it a directory of your own, or export CUDA_CACHE_PATH=$(mktemp -d)");
    }
    if (!examination.machine.denied.empty()) {
        add_note(notes, fmt::format("This user may not open {}.", examination.machine.denied),
                 "add the user to the group that owns it (`ls -l /dev/nvidia*`)");
    }
    if (examination.host.address_limit) {
        add_note(notes,
                 fmt::format("The address space is limited to {}, and GPU memory counts against it.",
                             format_size(*examination.host.address_limit)),
                 "ulimit -v unlimited");
    }
    for (const Framework& framework : frameworks()) {
        const std::string_view value = examination.environment.value(framework.variable);
        if (value.empty() || framework.honours(value)) continue;
        add_note(notes,
                 fmt::format("{} is '{}', which {} does not take for '{}'.", framework.variable, value, framework.name,
                             framework.growth_value()),
                 fmt::format("export {}={}", framework.variable, framework.growth_value()));
    }
    if (examination.forced_growth) {
        add_note(notes, "GPU 0 may have other jobs on it, so frameworks were tried with pools that grow on demand.",
                 "run the job likewise, with `cuguard run --fix`");
    }
}

/// A holder that has stopped or died keeps its memory, and does no work.
void note_stuck_holder(const fact::Device& gpu, const fact::Holder& holder, Json& notes) {
    const std::string saw = fmt::format("On GPU {}, {}.", gpu.device, Neighbours::describe(holder));
    if (holder.state == fact::Holder::State::stopped) {
        add_note(notes, saw, fmt::format("resume it with `kill -CONT {}`, or end it", holder.pid));
    } else if (holder.state == fact::Holder::State::zombie) {
        add_note(notes, saw, fmt::format("end its parent, pid {}", holder.parent.value_or(0)));
    }
}

Json gpus_json(const Trial& machine, Json& notes) {
    Json gpus = Json::array();
    for (const auto& [gpu, occupancy] : machine.gpus()) {
        const fact::Nvml& card = occupancy.card;
        const Neighbours neighbours(card, occupancy.holders);
        Json holders = Json::array();
        for (const fact::Holder& holder : neighbours.holders) {
            holders.push_back(fact_json(holder));
            holders.back()["text"] = Neighbours::describe(holder);
            note_stuck_holder(gpu, holder, notes);
        }
        if (card.compute_mode && *card.compute_mode != fact::compute_mode::shared) {
            add_note(notes, fmt::format("GPU {} is not in the shared compute mode.", gpu.device),
                     "give each process a GPU of its own");
        }
        gpus.push_back({{"device", gpu.device},
                        {"name", text_json(gpu.name)},
                        {"capability", capability_text(gpu.capability)},
                        {"total_bytes", gpu.total},
                        {"free_bytes", optional_json(card.free)},
                        {"holders", holders},
                        {"holders_unknown", text_json(card.error)}});
    }
    return gpus;
}

/// The context, and the first handle of each library.
Json made_json(const Trial& trial) {
    struct Costs final : Observer {
        const Trial& trial;
        Json made = Json::array();
        std::set<Api> seen;

        explicit Costs(const Trial& of) : trial(of) {}
        void see(const Event& event, const State& state) override {
            const Call& call = event.call;
            if (event.kind != Event::Kind::call || call.status != 0 || call.depth != 0 || call.is(Call::started))
                return;
            const Api api = call.info().api;
            // NVML was asked before there was a context.
            const uint64_t before = trial.first<fact::Nvml>().free.value_or(0);
            if (call.id == CallId::cuMemGetInfo_v2 && trial.has<fact::Device>() && seen.insert(api).second) {
                const uint64_t after = call.memory.total != 0 ? call.memory.free_after : call[Role::free];
                made.push_back({{"what", "context"}, {"bytes", before >= after ? Json(before - after) : Json()}});
            } else if (call.info().effect == Effect::create && seen.insert(api).second) {
                made.push_back(
                    {{"what", fmt::format("{} handle", display_name(api))},
                     {"bytes", call.memory.free_before != Memory::unknown ? Json(call.memory.cost()) : Json()},
                     {"duration_ns", state.process.duration(call.end - call.start).count()}});
            }
        }
    } costs(trial);
    for (const Trace& trace : trial.traces) load_trace(trace.path, &costs);
    return costs.made;
}

Json problem_of(const Trial& trial) {
    if (trial.has<trial_fact::Ready>() || trial.has<trial_fact::CpuOnly>()) return {};
    if (trial.has<trial_fact::Error>()) return text_json(trial.first<trial_fact::Error>().text);
    return "the trial " + trial.ending;
}

}  // namespace

Json findings_json(const Examination& examination) {
    const Trial& machine = examination.trials.front().second;
    Json notes = Json::array();
    Json trials = Json::array();
    std::vector<Trace> traces;
    for (const auto& [name, trial] : examination.trials) {
        std::ranges::copy(trial.traces, std::back_inserter(traces));
        if (trial.has<trial_fact::CpuOnly>()) {
            add_note(notes, name + " was built without CUDA.", "install its CUDA build, if it is to use the GPU");
            continue;
        }
        trials.push_back({{"name", name},
                          {"ready", trial.has<trial_fact::Ready>()},
                          {"made", made_json(trial)},
                          {"problem", problem_of(trial)}});
        note_scattered_parts(name, trial, notes);
        // A framework that has run a convolution has shown that what it failed to load does not matter.
        if (trial.has<trial_fact::Ready>() && !trial.has<trial_fact::Framework>()) note_late_failures(trial, notes);
    }

    Json findings = summary_json(traces, {});
    for (Json& process : findings["processes"]) process.erase("trace");
    findings["simulated"] = environment_value(internal_variable::card) != nullptr;
    findings["ready"] = std::ranges::all_of(trials, [](const Json& trial) { return trial["ready"] == true; });
    findings["driver"] = {{"version", text_json(machine.first<fact::Nvml>().driver)},
                          {"cuda", text_json(machine.first<trial_fact::Driver>().cuda)},
                          {"kernel_module", text_json(examination.machine.kernel_module)},
                          {"gpu_nodes", examination.machine.gpu_nodes},
                          {"container", examination.machine.container}};
    findings["gpus"] = gpus_json(machine, notes);
    findings["jit_cache"] = fact_json(examination.cache);
    findings["environment"] = fact_json(examination.environment);
    findings["python"] = nullptr;
    for (const auto& python : examination.python.all<trial_fact::Python>()) findings["python"] = fact_json(python);
    findings["libraries"] = libraries_json(examination);
    findings["trials"] = trials;
    note_shadowed_packages(findings["libraries"], notes);
    note_surroundings(examination, notes);
    findings["notes"] = notes;
    return findings;
}

}  // namespace cuguard
