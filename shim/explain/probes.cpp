#include "shim/explain/probes.hpp"

#include "shim/interpose/module.hpp"
#include "shim/session.hpp"
#include "tracer/base/text.hpp"
#include "tracer/calls/frameworks.hpp"
#include "tracer/calls/libraries.hpp"
#include "tracer/host/machine.hpp"

namespace cuguard::shim {
namespace {

constexpr size_t most_copies = 32;

/// cuDNN's dispatcher aborts if it cannot load the part that answers, so only that part itself is asked.
bool answers_safely(const LibraryName& library) {
    return library.stem == "libcudnn_graph" || library.stem == "libcudnn_ops_infer" ||
           (library.stem == "libcudnn" && library.major() == "7");
}

void add_driver_log(fact::Driver& found, void* library) {
    using Dump = int (*)(void*, char*, size_t*, unsigned);
    const auto dump = reinterpret_cast<Dump>(system_loader().sym(library, "cuLogsDumpToMemory"));
    std::string log(25600, '\0');
    size_t size = log.size();
    if (dump == nullptr || dump(nullptr, log.data(), &size, 0) != 0) return;
    log.resize(strnlen(log.c_str(), std::min(size, log.size())));
    if (!log.empty()) found.log = log.substr(log.size() - std::min<size_t>(log.size(), KiB));
}

/// If the host has no driver loaded, one is opened to see why. That does not initialise it.
fact::Driver probe_driver() {
    fact::Driver found;
    std::string name = "libcuda.so.1";
    if (const Driver* cuda = driver()) {
        with_modules([&](Modules modules) {
            if (const Module* module = module_at(modules, reinterpret_cast<void*>(cuda->address)))
                name = module->name();
        });
        uint64_t free = 0;
        uint64_t total = 0;
        if (const int status = cuda->read_memory(free, total); status >= 0) found.context_status = status;
    }
    void* library = system_loader().open(name.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) {
        found.error = LoaderUse::error();
        return found;
    }
    add_driver_log(found, library);
    if (link_map* map = nullptr; dlinfo(library, RTLD_DI_LINKMAP, &map) == 0) {
        found.path = real_path(map->l_name);
        found.loaded_as = map->l_name;
    }
    int version = 0;
    const auto get_version = reinterpret_cast<int (*)(int*)>(system_loader().sym(library, "cuDriverGetVersion"));
    const int status = get_version != nullptr ? get_version(&version) : 0;
    if (status != 0) found.version_status = status;
    if (status == 0 && version != 0) found.version = version;
    ++unloads;
    system_loader().close(library);
    ++unloads;
    return found;
}

void record_copies(Recorder& recorder, std::string_view library) {
    // pip keeps NVIDIA's libraries beside whichever packages are in use.
    std::vector<std::string> directories;
    with_modules([&](Modules modules) {
        for (const Module& module : modules) {
            const std::string_view path = module.name();
            if (gpu_library(path)) directories.emplace_back(directory_of(path));
            const size_t packages = path.rfind("-packages/");
            if (packages == path.npos) continue;
            std::string nvidia = std::string(path.substr(0, packages)) + "-packages/nvidia";
            if (std::ranges::count(directories, nvidia) == 0) directories.push_back(std::move(nvidia));
        }
    });
    for (const std::string& parent : std::vector(directories)) {
        if (!parent.ends_with("-packages/nvidia")) continue;
        for (const std::string& package : list_directory(parent))
            directories.emplace_back(parent).append("/").append(package).append("/lib");
    }
    size_t count = 0;
    for (const fact::Copy& copy : probe_copies(directories)) {
        if (gpu_library(copy.path)->stem == gpu_library(library)->stem && count++ < most_copies) recorder.note(copy);
    }
}

void record_holders(Recorder& recorder, const Call& call) {
    const std::string uuid = recorder.device(call.device()).uuid;
    const bool have_context = call.place.context != 0 && call.place.device == call.device();
    const Occupancy occupancy = probe_nvml(uuid, have_context);
    recorder.note(occupancy.card);
    for (const fact::Holder& holder : occupancy.holders) recorder.note(holder);
}

void record_installation(Recorder& recorder) {
    recorder.note(probe_environment());
    const LoadedModules loaded = loaded_modules();
    for (const fact::Framework& framework : loaded.frameworks) recorder.note(framework);
    for (const fact::Library& library : loaded.libraries) recorder.note(library);
    recorder.note(probe_machine());
}

}  // namespace

LoadedModules loaded_modules() {
    struct Found {
        fact::Library library;
        size_t (*version)() = nullptr;
        size_t (*runtime_version)() = nullptr;
    };
    LoadedModules loaded;
    std::vector<Found> found;
    with_modules([&](Modules modules) {
        for (const Module& module : modules) {
            const auto library = gpu_library(module.soname().empty() ? module.name() : module.soname());
            const Framework* framework = library ? nullptr : framework_of(module.name());
            const auto same = [&](const fact::Framework& other) { return other.name == framework->name; };
            if (framework != nullptr && std::ranges::none_of(loaded.frameworks, same)) {
                loaded.frameworks.push_back({std::string(framework->name), std::string(module.name())});
            }
            if (!library || library->stem == "libcuda") continue;
            const std::string path = module.path();
            // A link may lead to a file whose name no longer says what it is.
            const bool named =
                gpu_library(path) && gpu_library(path)->stem == library->stem && !gpu_library(path)->version.empty();
            Found& entry = found.emplace_back(
                fact::Library{named ? path : std::string(module.name()), std::string(module.name())});
            // These two take their major version from CUDA's.
            const bool follows_cuda = library->family() == "libcublas" || library->stem == "libcudart";
            if (follows_cuda) entry.library.cuda = parse_integer<int>(library->major()).value_or(0) * 1000;
            if (!answers_safely(*library)) continue;
            entry.version = module.find<size_t (*)()>("cudnnGetVersion");
            entry.runtime_version = module.find<size_t (*)()>("cudnnGetCudartVersion");
        }
    });
    finish_loads();
    const LoaderUse use;
    for (auto& [library, version, runtime_version] : found) {
        if (version != nullptr) library.version = cudnn_version_text(static_cast<int64_t>(version()));
        if (runtime_version != nullptr) library.cuda = static_cast<int>(runtime_version());
        loaded.libraries.push_back(std::move(library));
    }
    return loaded;
}

fact::Probe probe_of(const Call& call) { return {.call = call.info().name, .status = call.status}; }

void probe_call(Recorder& recorder, const Call& call, fact::Probe probe) {
    const LoaderUse use;
    probe.exiting = recorder.session.exiting;
    recorder.note(probe);
    record_installation(recorder);
    if (call.status == 0) return record_copies(recorder, "libcudnn.so");
    recorder.note(probe_driver());
    recorder.note(probe_host());
    recorder.note(probe_cache());
    if (call.device() != no_device) record_holders(recorder, call);
}

void probe_load(Recorder& recorder, std::string_view library) {
    const LoaderUse use;
    recorder.note(fact::Probe{.library = std::string(library)});
    record_installation(recorder);
    record_copies(recorder, library);
    // The host may be about to try the driver under its right name, and must be the first to load it.
    if (file_name(library) == "libcuda.so.1") recorder.note(probe_driver());
}

void probe_holders(Recorder& recorder, const Call& call) {
    if (call.device() == no_device) return;
    fact::Probe probe = probe_of(call);
    probe.late = true;
    recorder.note(probe);
    record_holders(recorder, call);
}

}  // namespace cuguard::shim
