// Causes that lie in which libraries are installed.
//
// cuDNN and cuBLAS each come as several files, their parts, which load one another by name. The loader may find each
// part in a different directory, so one process can end up with parts of two releases, or without one of them.
#include "tracer/base/text.hpp"
#include "tracer/calls/libraries.hpp"
#include "tracer/diagnosis/provenance.hpp"
#include "tracer/diagnosis/shortage.hpp"

namespace cuguard {
namespace {

using fact::Library;

constexpr size_t copies_shown = 3;
constexpr size_t parts_shown = 2;

/// The library's own word where it was asked, otherwise its file name's.
std::string_view version_of(const Library& library) {
    if (!library.version.empty()) return library.version;
    return library_name(library.path).version;
}

/// Whether a version has more than its major number.
bool is_exact(std::string_view version) { return contains(version, "."); }

/// Where the loader found it, which may be a link.
std::string_view found_at(const Library& library) {
    if (!library.loaded_as.empty()) return library.loaded_as;
    return library.path;
}

Provenance provenance_of(const Case& problem, const Library& library) {
    return {found_at(library), problem.environment().value("LD_LIBRARY_PATH")};
}

/// The loaded parts of the library that failed, or that did not load.
std::vector<const Library*> loaded_parts(const Case& problem) {
    std::string_view family = LibraryName{library_stem(problem.api())}.family();
    if (problem.is_load()) family = library_name(problem.failure.library).family();
    std::vector<const Library*> parts;
    for (const Library& library : problem.evidence().libraries) {
        if (!family.empty() && library_name(library.path).family() == family) parts.push_back(&library);
    }
    return parts;
}

/// The one of those that knows its version best, or null.
const Library* failing_library(const Case& problem) {
    const Library* best = nullptr;
    for (const Library* part : loaded_parts(problem)) {
        if (best == nullptr || version_of(*part).size() > version_of(*best).size()) best = part;
    }
    return best;
}

// ---- mixed-libraries

/// Two parts of one major version that do not seem to belong together.
struct Strangers {
    const Library& first;
    const Library& second;
    bool versions_differ;  ///< if not, their versions are unknown, and only their directories differ
};

std::optional<Strangers> find_strangers(const std::vector<const Library*>& parts) {
    for (const Library* a : parts) {
        for (const Library* b : parts) {
            const LibraryName a_name = library_name(a->path);
            const LibraryName b_name = library_name(b->path);
            // Two major versions can live side by side, and so can two copies of one part.
            if (a_name.stem >= b_name.stem || a_name.major() != b_name.major()) continue;
            if (is_exact(version_of(*a)) && is_exact(version_of(*b))) {
                if (version_of(*a) != version_of(*b)) return Strangers{*a, *b, true};
            } else if (directory_of(a->path) != directory_of(b->path)) {
                return Strangers{*a, *b, false};
            }
        }
    }
    return std::nullopt;
}

/// The first load that found its file but not the symbols that the file needs, or null.
const Failure* find_link_error(const std::vector<const Failure*>& loads) {
    for (const Failure* load : loads) {
        for (const char* words : {"undefined symbol", "version `", "not defined in file"}) {
            if (contains(load->message, words)) return load;
        }
    }
    return nullptr;
}

Finding& blame_strangers(const Case& problem, const Strangers& strangers, Finding& finding) {
    const Library* intruder = nullptr;
    for (const Library* part : {&strangers.first, &strangers.second}) {
        const Provenance provenance = provenance_of(problem, *part);
        finding.saw("{} (version {}) came by way of {}.", part->path, version_of(*part), provenance.route());
        if (intruder == nullptr && provenance.on_library_path) intruder = part;
    }
    if (intruder == nullptr) return finding.advise("remove one of the two installations");
    return finding.advise("keep one set: take {} out of LD_LIBRARY_PATH, or make it complete",
                          shell_quoted(directory_of(found_at(*intruder))));
}

// ---- library-not-found

/// Lists the copies of a library that are on disk. Returns the first that has the wanted major version, if any has.
std::string_view list_copies(const Failure& load, const LibraryName& wanted, Finding& finding) {
    std::string_view usable;
    size_t found = 0;
    for (const fact::Copy& copy : load.evidence.copies) {
        const LibraryName name = library_name(copy.path);
        if (name.stem != wanted.stem) continue;
        if (usable.empty() && (wanted.version.empty() || name.major() == wanted.major())) usable = copy.path;
        if (++found <= copies_shown) finding.saw("On disk: {}.", copy.path);
    }
    if (found == 0) {
        finding.saw("No version of it is on the loader's path, in this Python environment or under /usr/local/cuda*.");
    }
    return usable;
}

/// The loader's message starts with the file that it could not open, which may be one that the library needs.
std::string_view missing_dependency(const Failure& load, const LibraryName& wanted) {
    const std::string_view file = std::string_view(load.message).substr(0, load.message.find(':'));
    const bool is_the_library_itself = file_name(file) == file_name(load.library) || contains(file, wanted.stem);
    if (!contains(file, ".so") || is_the_library_itself) return {};
    return file_name(file);
}

Finding explain_failed_load(const Failure& load) {
    const LibraryName wanted = gpu_library(load.library).value_or(LibraryName{load.library});
    Finding finding;
    finding.saw("{} was asked for and did not load: {}.", file_name(load.library), load.message);
    const std::string_view usable = list_copies(load, wanted, finding);

    if (const std::string_view dependency = missing_dependency(load, wanted); !dependency.empty()) {
        return finding.advise("install {}, which it needs", dependency);
    }
    if (!usable.empty()) {
        return finding.advise("export LD_LIBRARY_PATH={}:$LD_LIBRARY_PATH", shell_quoted(directory_of(usable)));
    }
    return finding.advise("install the package that has {}, or add its directory to LD_LIBRARY_PATH",
                          wanted.with_major());
}

// ---- gpu-unsupported

/// Creates often succeed on a card that is too old, so the card's age explains only one that has no other reason.
bool has_other_reason(const Case& problem) {
    return problem.cuda_status() != 0 || Shortage(problem).is_short || !problem.probe().destroyed.empty();
}

// ---- cudnn-rejected

/// A cuDNN of the same major version in another directory, which is or may be newer than the loaded one. Null if none.
const fact::Copy* shadowed_copy(const Case& problem, const Library& loaded) {
    for (const fact::Copy& copy : problem.evidence().copies) {
        const LibraryName name = library_name(copy.path);
        if (name.stem != library_stem(Api::cudnn) || name.major() != library_name(loaded.path).major()) continue;
        if (directory_of(copy.path) == directory_of(loaded.path)) continue;
        if (!is_exact(name.version) || version_less(version_of(loaded), name.version)) return &copy;
    }
    return nullptr;
}

}  // namespace

Conclusion mixed_libraries(const Case& problem) {
    if (problem.failure.kind == Failure::Kind::suspect) return {};
    const std::vector<const Failure*> loads = problem.failed_loads();
    const Failure* link_error = find_link_error(loads);
    const std::vector<const Library*> parts = loaded_parts(problem);
    const std::optional<Strangers> strangers = find_strangers(parts);
    const bool said_so = link_error != nullptr || problem.has_status(Api::cudnn, {cudnn8_status::version_mismatch,
                                                                                  cudnn9_status::version_mismatch});

    Finding finding;
    if (!said_so) {
        // A part that is missing altogether is the plainer fault.
        if (!strangers || !loads.empty()) return {};
        // Parts in two directories may be one release, so they do not outweigh a full card.
        if (!strangers->versions_differ && Shortage(problem).proven) return {};
        finding.likely = !strangers->versions_differ;
    }
    if (link_error != nullptr) finding.saw("The loader said: {}.", link_error->message);
    if (strangers) return blame_strangers(problem, *strangers, finding);

    if (link_error == nullptr) finding.saw("cuDNN found that its parts are of different versions.");
    for (const Library* part : parts | std::views::take(parts_shown)) {
        finding.saw("{} is loaded, by way of {}.", part->path, provenance_of(problem, *part).route());
    }
    return finding.advise("keep one release of CUDA's libraries within reach; try without LD_LIBRARY_PATH first");
}

Conclusion library_not_found(const Case& problem) {
    if (problem.is_load()) {
        if (driver_missing(problem)) return {};
        return explain_failed_load(problem.failure);
    }
    for (const Failure* load : problem.failed_loads()) {
        // Programs try libcuda.so before libcuda.so.1; whether there is a driver is another rule's question.
        if (!is_driver_library(load->library)) return explain_failed_load(*load);
    }
    if (problem.has_status(Api::cudnn,
                           {cudnn9_status::sublibrary_loading_failed, cudnn9_status::sublibrary_unavailable})) {
        return Finding{}
            .saw("cuDNN could not load one of its own sub-libraries.")
            .advise("reinstall cuDNN, whole, in one directory");
    }
    return {};
}

Conclusion gpu_unsupported(const Case& problem) {
    if (problem.is_load() || problem.failure.kind == Failure::Kind::unfinished) return {};
    const fact::Device& gpu = problem.device();
    const Library* library = failing_library(problem);
    const CapabilityFloor* floor = nullptr;
    if (library != nullptr)
        floor = floor_above(library_name(library->path).family(), version_of(*library), gpu.capability);

    const bool said_so = info(problem.api()).gpu_unsupported.contains(problem.call().status) ||
                         problem.cuda_status() == cuda_status::no_binary_for_gpu;
    const bool implied = floor != nullptr && problem.failure.is_create() && !has_other_reason(problem);
    if (!said_so && !implied) return {};

    Finding finding{.likely = !said_so};
    const std::string_view product = display_name(problem.api());
    if (gpu.capability > 0) finding.saw("{} has compute capability {}.", gpu.name, capability_text(gpu.capability));
    if (floor != nullptr) {
        return finding
            .saw("{} is version {}; from {} on it needs {} or more.", library->path, version_of(*library),
                 floor->from_version, capability_text(floor->capability))
            .advise("install the last release of {} before {}, and a framework built for that", product,
                    floor->from_version);
    }
    std::string_view culprit = product;
    if (library != nullptr) culprit = library->path;
    return finding.saw("{} has no code for this GPU.", culprit)
        .advise("install a release of {} that supports it", product);
}

Conclusion cudnn_rejected(const Case& problem) {
    const std::string& framework = problem.probe().destroyed;
    if (problem.failure.kind != Failure::Kind::suspect || framework.empty()) return {};
    Finding finding;
    finding.saw("{} destroyed the handle at once, as it does when cuDNN is older than the one it was built for.",
                framework);

    const Library* loaded = failing_library(problem);
    if (loaded == nullptr) return finding.advise("install the cuDNN version that its error message names");
    finding.saw("cuDNN {} is loaded from {}, by way of {}.", version_of(*loaded), directory_of(loaded->path),
                provenance_of(problem, *loaded).route());
    if (const fact::Copy* newer = shadowed_copy(problem, *loaded)) {
        return finding.saw("It shadows {}.", newer->path)
            .advise("export LD_LIBRARY_PATH={}:$LD_LIBRARY_PATH, or remove the older copy",
                    shell_quoted(directory_of(newer->path)));
    }
    return finding.advise(
        "install the cuDNN version that its error message names, or a later one of the same major version");
}

}  // namespace cuguard
