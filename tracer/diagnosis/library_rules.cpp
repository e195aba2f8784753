// Causes that lie in which libraries are installed.
#include "tracer/base/text.hpp"
#include "tracer/calls/libraries.hpp"
#include "tracer/diagnosis/shortage.hpp"

namespace cuguard {
namespace {

constexpr size_t copies_shown = 3;

LibraryName name_of(const auto& library) { return gpu_library(library.path).value_or(LibraryName{}); }

/// The library's own word where it was asked, otherwise its file name's.
std::string_view version_of(const fact::Library& library) {
    return !library.version.empty() ? std::string_view(library.version) : name_of(library).version;
}

/// What put a directory within the loader's reach.
std::string provenance(const Case& problem, const fact::Library& library) {
    const std::string_view directory = directory_of(library.loaded_as.empty() ? library.path : library.loaded_as);
    for (std::string_view entry : split(problem.environment().value("LD_LIBRARY_PATH"), ":")) {
        if (entry.size() > 1 && entry.ends_with('/')) entry.remove_suffix(1);
        if (entry == directory) return "LD_LIBRARY_PATH";
    }
    if (contains(directory, "-packages/")) return "a pip package";
    return contains(directory, "conda") || contains(directory, "mamba") ? "a conda package"
                                                                        : "the loader's search path";
}

/// The loaded part of the failing library that knows its version best.
const fact::Library* failing_library(const Case& problem) {
    const fact::Library* best = nullptr;
    for (const fact::Library& library : problem.failure.evidence.libraries) {
        if (name_of(library).family() != LibraryName{library_stem(problem.api())}.family()) continue;
        if (best == nullptr || version_of(library).size() > version_of(*best).size()) best = &library;
    }
    return best;
}

/// Two loaded parts of one major version of `family` that do not belong together.
std::pair<const fact::Library*, const fact::Library*> strangers(const Case& problem, std::string_view family) {
    for (const fact::Library& a : problem.failure.evidence.libraries) {
        for (const fact::Library& b : problem.failure.evidence.libraries) {
            const LibraryName first = name_of(a);
            const LibraryName second = name_of(b);
            if (first.family() != family || second.family() != family || first.stem >= second.stem) continue;
            if (first.major() != second.major()) continue;
            const bool both_exact = contains(version_of(a), ".") && contains(version_of(b), ".");
            const bool differ =
                both_exact ? version_of(a) != version_of(b) : directory_of(a.path) != directory_of(b.path);
            if (differ) return {&a, &b};
        }
    }
    return {};
}

bool is_link_error(const Failure* load) {
    return contains(load->message, "undefined symbol") || contains(load->message, "version `") ||
           contains(load->message, "not defined in file");
}

}  // namespace

Conclusion mixed_libraries(const Case& problem) {
    if (problem.failure.kind == Failure::Kind::suspect) return {};
    const auto loads = problem.failed_loads();
    const auto broken = std::ranges::find_if(loads, is_link_error);
    const bool said_so = broken != loads.end() || problem.has_status(Api::cudnn, {14, 1002});
    // A part that is missing altogether is the plainer fault.
    if (!said_so && !loads.empty()) return {};

    const std::string_view library =
        problem.is_load() ? std::string_view(problem.failure.library) : library_stem(problem.api());
    const std::string_view family = gpu_library(library).value_or(LibraryName{library}).family();
    const auto [a, b] = strangers(problem, family);
    if (!said_so && a == nullptr) return {};
    // Parts in two directories may be one release, so they do not outweigh a full card.
    const bool versions_differ = a != nullptr && contains(version_of(*a), ".") && contains(version_of(*b), ".");
    if (!said_so && !versions_differ && Shortage(problem).proven) return {};

    Finding finding{.likely = !said_so && !versions_differ};
    if (broken != loads.end()) finding.saw("The loader said: {}.", (*broken)->message);
    if (a == nullptr) {
        if (broken == loads.end()) finding.saw("cuDNN found that its parts are of different versions.");
        const auto in_family = [&](const fact::Library& note) { return name_of(note).family() == family; };
        for (const fact::Library& part :
             problem.failure.evidence.libraries | std::views::filter(in_family) | std::views::take(2)) {
            finding.saw("{} is loaded, by way of {}.", part.path, provenance(problem, part));
        }
        return finding.advise("keep one release of CUDA's libraries within reach; try without LD_LIBRARY_PATH first");
    }
    for (const fact::Library* part : {a, b}) {
        finding.saw("{} (version {}) came by way of {}.", part->path, version_of(*part), provenance(problem, *part));
    }
    const fact::Library* intruder = provenance(problem, *a) == "LD_LIBRARY_PATH" ? a : b;
    if (provenance(problem, *intruder) != "LD_LIBRARY_PATH")
        return finding.advise("remove one of the two installations");
    return finding.advise(
        "keep one set: take {} out of LD_LIBRARY_PATH, or make it complete",
        shell_quoted(directory_of(intruder->loaded_as.empty() ? intruder->path : intruder->loaded_as)));
}

Conclusion library_not_found(const Case& problem) {
    auto loads = problem.failed_loads();
    // Programs try libcuda.so before libcuda.so.1; whether there is a driver is another rule's question.
    if (!problem.is_load())
        std::erase_if(loads, [](const Failure* load) { return contains(load->library, "libcuda.so"); });
    if (loads.empty()) {
        if (!problem.has_status(Api::cudnn, {1008, 3009})) return {};
        return Finding{}
            .saw("cuDNN could not load one of its own sub-libraries.")
            .advise("reinstall cuDNN, whole, in one directory");
    }
    const Failure& load = *loads.front();
    const LibraryName wanted = gpu_library(load.library).value_or(LibraryName{load.library});
    Finding finding;
    finding.saw("{} was asked for and did not load: {}.", file_name(load.library), load.message);

    std::string_view usable;
    size_t shown = 0;
    for (const fact::Copy& copy : load.evidence.copies) {
        if (name_of(copy).stem != wanted.stem) continue;
        if (usable.empty() && (name_of(copy).major() == wanted.major() || wanted.version.empty())) usable = copy.path;
        if (shown++ < copies_shown) finding.saw("On disk: {}.", copy.path);
    }
    if (shown == 0)
        finding.saw("No version of it is on the loader's path, in this Python environment or under /usr/local/cuda*.");

    // The library may be there, and lack one of its own.
    const std::string_view absent = std::string_view(load.message).substr(0, load.message.find(':'));
    if (contains(absent, ".so") && file_name(absent) != file_name(load.library) && !contains(absent, wanted.stem)) {
        return finding.advise("install {}, which it needs", file_name(absent));
    }
    if (!usable.empty()) {
        return finding.advise("export LD_LIBRARY_PATH={}:$LD_LIBRARY_PATH", shell_quoted(directory_of(usable)));
    }
    return finding.advise("install the package that has {}{}{}, or add its directory to LD_LIBRARY_PATH", wanted.stem,
                          wanted.version.empty() ? ".so" : ".so.", wanted.major());
}

Conclusion gpu_unsupported(const Case& problem) {
    if (problem.is_load() || problem.failure.kind == Failure::Kind::unfinished) return {};
    const bool said_so = problem.has_status(Api::cudnn, {6, 3007}) || problem.has_status(Api::cublas, {8}) ||
                         problem.has_status(Api::cusolver, {4}) || problem.has_status(Api::cusparse, {4}) ||
                         problem.cuda_status() == cuda_status::no_binary_for_gpu;
    const int64_t capability = problem.device().capability;
    const fact::Library* library = failing_library(problem);
    const CapabilityFloor* floor =
        library != nullptr ? floor_above(name_of(*library).family(), version_of(*library), capability) : nullptr;
    // Creates often succeed on a card that is too old, so one that fails on a full card failed for that.
    const bool other_reason =
        problem.cuda_status() != 0 || Shortage(problem).is_short || !problem.probe().destroyed.empty();
    if (!said_so && (floor == nullptr || other_reason || !problem.failure.is_create())) return {};

    Finding finding{.likely = !said_so};
    if (capability > 0)
        finding.saw("{} has compute capability {}.{}.", problem.device().name, capability / 10, capability % 10);
    if (floor == nullptr) {
        return finding
            .saw("{} has no code for this GPU.",
                 library != nullptr ? std::string_view(library->path) : display_name(problem.api()))
            .advise("install a release of {} that supports it", display_name(problem.api()));
    }
    return finding
        .saw("{} is version {}; from {} on it needs {}.{} or more.", library->path, version_of(*library),
             floor->from_version, floor->capability / 10, floor->capability % 10)
        .advise("install the last release of {} before {}, and a framework built for that", display_name(problem.api()),
                floor->from_version);
}

Conclusion cudnn_rejected(const Case& problem) {
    const fact::Probe& probe = problem.probe();
    if (problem.failure.kind != Failure::Kind::suspect || probe.destroyed.empty()) return {};
    Finding finding;
    finding.saw("{} destroyed the handle at once, as it does when cuDNN is older than the one it was built for.",
                probe.destroyed);
    const fact::Library* loaded = failing_library(problem);
    if (loaded == nullptr) return finding.advise("install the cuDNN version that its error message names");
    finding.saw("cuDNN {} is loaded from {}, by way of {}.", version_of(*loaded), directory_of(loaded->path),
                provenance(problem, *loaded));
    for (const fact::Copy& copy : problem.failure.evidence.copies) {
        const LibraryName name = name_of(copy);
        const bool elsewhere = directory_of(copy.path) != directory_of(loaded->path);
        const bool maybe_newer = !contains(name.version, ".") || version_less(version_of(*loaded), name.version);
        if (name.stem != "libcudnn" || !elsewhere || !maybe_newer || name.major() != name_of(*loaded).major()) continue;
        return finding.saw("It shadows {}.", copy.path)
            .advise("export LD_LIBRARY_PATH={}:$LD_LIBRARY_PATH, or remove the older copy",
                    shell_quoted(directory_of(copy.path)));
    }
    return finding.advise(
        "install the cuDNN version that its error message names, or a later one of the same major version");
}

}  // namespace cuguard
