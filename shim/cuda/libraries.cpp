#include "shim/cuda/libraries.hpp"

#include "shim/cuda/driver.hpp"
#include "shim/interpose/handed_out.hpp"
#include "shim/interpose/module.hpp"
#include "tracer/base/units.hpp"
#include "tracer/calls/frameworks.hpp"
#include "tracer/calls/libraries.hpp"

namespace cuguard::shim {
namespace {

/// A library, with the functions that will be asked for its versions once the list of modules has been let go.
struct Questioned {
    fact::Library library;
    size_t (*version)() = nullptr;
    size_t (*runtime_version)() = nullptr;
};

/// cuDNN's dispatcher aborts if it cannot load the part that answers, so only that part itself is asked.
bool answers_safely(const LibraryName& library) {
    return library.stem == "libcudnn_graph" || library.stem == "libcudnn_ops_infer" ||
           (library.is(Api::cudnn) && library.major() == "7");
}

/// A link may lead to a file whose name no longer says what it is.
std::string telling_path(const Module& module, const LibraryName& library) {
    std::string path = module.path();
    const std::optional<LibraryName> resolved = gpu_library(path);
    if (resolved && resolved->stem == library.stem && !resolved->version.empty()) return path;
    return std::string(module.name());
}

Questioned question(const Module& module, const LibraryName& library, LoaderAccess access) {
    Questioned entry{{.path = telling_path(module, library), .loaded_as = std::string(module.name())}};
    entry.library.cuda = library.built_for_cuda();
    if (answers_safely(library) && (access == LoaderAccess::allowed || is_in_use(module))) {
        entry.version = module.find<size_t (*)()>("cudnnGetVersion");
        entry.runtime_version = module.find<size_t (*)()>("cudnnGetCudartVersion");
    }
    return entry;
}

void add_framework(const Module& module, std::vector<fact::Framework>& frameworks) {
    const Framework* framework = framework_of(module.name());
    if (framework == nullptr || std::ranges::count(frameworks, framework->name, &fact::Framework::name) > 0) return;
    frameworks.push_back({std::string(framework->name), std::string(module.name())});
}

using DumpLog = int (*)(void*, char*, size_t*, unsigned);

std::string end_of_log(DumpLog dump) {
    constexpr size_t whole_log = 25600;  // as cuda.h gives it
    std::string log(whole_log, '\0');
    size_t size = log.size();
    if (dump == nullptr || dump(nullptr, log.data(), &size, 0) != 0) return {};
    log.resize(strnlen(log.c_str(), std::min(size, log.size())));
    return log.substr(log.size() - std::min<size_t>(log.size(), KiB));
}

/// The functions of a driver that say what it is.
struct DriverQuestions {
    std::string loaded_as;
    int (*get_version)(int*) = nullptr;
    DumpLog dump_log = nullptr;

    DriverQuestions() = default;
    explicit DriverQuestions(const Module& module)
        : loaded_as(module.name()),
          get_version(module.find<int (*)(int*)>("cuDriverGetVersion")),
          dump_log(module.find<DumpLog>("cuLogsDumpToMemory")) {}

    fact::Driver ask() const {
        fact::Driver answers{.log = end_of_log(dump_log), .path = real_path(loaded_as), .loaded_as = loaded_as};
        int version = 0;
        const int status = get_version != nullptr ? get_version(&version) : 0;
        if (status != 0) answers.version_status = status;
        if (status == 0 && version != 0) answers.version = version;
        return answers;
    }
};

fact::Driver probe_driver_in_use(const Driver& cuda) {
    uint64_t free = 0;
    uint64_t total = 0;
    const int context_status = cuda.read_memory(free, total);
    DriverQuestions questions;
    with_modules([&](Modules modules) {
        const Module* module = module_at(modules, reinterpret_cast<void*>(cuda.address));
        if (module != nullptr) questions = DriverQuestions(*module);
    });
    fact::Driver answers = questions.ask();
    if (context_status >= 0) answers.context_status = context_status;
    return answers;
}

fact::Driver probe_driver_on_disk() {
    const LoaderUse use;
    void* library = system_loader().open(driver_soname, RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) return {.error = LoaderUse::error()};
    fact::Driver answers;
    if (link_map* map = nullptr; dlinfo(library, RTLD_DI_LINKMAP, &map) == 0) {
        answers = DriverQuestions(Module(*map)).ask();
    }
    ++unloads;
    system_loader().close(library);
    ++unloads;
    return answers;
}

}  // namespace

LoadedModules loaded_modules(LoaderAccess access) {
    LoadedModules loaded;
    std::vector<Questioned> libraries;
    with_modules([&](Modules modules) {
        for (const Module& module : modules) {
            const auto library = gpu_library(module.soname().empty() ? module.name() : module.soname());
            if (!library) {
                add_framework(module, loaded.frameworks);
            } else if (!library->is(Api::driver)) {
                libraries.push_back(question(module, *library, access));
            }
        }
    });
    if (access == LoaderAccess::allowed) finish_loads();
    for (auto& [library, version, runtime_version] : libraries) {
        if (version != nullptr) library.version = cudnn_version_text(static_cast<int64_t>(version()));
        if (runtime_version != nullptr) library.cuda = static_cast<int>(runtime_version());
        loaded.libraries.push_back(std::move(library));
    }
    return loaded;
}

fact::Driver probe_driver() {
    const Driver* cuda = driver();
    return cuda != nullptr ? probe_driver_in_use(*cuda) : probe_driver_on_disk();
}

std::vector<std::string> library_directories() {
    std::vector<std::string> directories;
    std::vector<std::string> wheel_homes;
    with_modules([&](Modules modules) {
        for (const Module& module : modules) {
            const std::string_view path = module.name();
            if (gpu_library(path)) directories.emplace_back(directory_of(path));
            // pip keeps NVIDIA's libraries beside whichever packages are in use.
            const size_t packages = path.rfind("-packages/");
            if (packages == path.npos) continue;
            std::string home = std::string(path.substr(0, packages)) + "-packages/nvidia";
            if (std::ranges::count(wheel_homes, home) == 0) wheel_homes.push_back(std::move(home));
        }
    });
    for (const std::string& home : wheel_homes) {
        for (const std::string& package : list_directory(home)) {
            directories.emplace_back(home).append("/").append(package).append("/lib");
        }
    }
    return directories;
}

}  // namespace cuguard::shim
