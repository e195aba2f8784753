#include "tracer/diagnosis/provenance.hpp"

#include "tracer/base/text.hpp"

namespace cuguard {
namespace {

using Installer = Provenance::Installer;

Installer installer_of(std::string_view directory, std::optional<bool> in_conda_environment) {
    // The simulated card may itself have been installed by pip, and pip's packages may lie in a conda environment.
    if (directory.ends_with("/cuguard/sim") || contains(directory, "/cuguard/sim/")) return Installer::simulated_card;
    if (contains(directory, "-packages/")) return Installer::pip;
    const bool named_like_conda = contains(directory, "conda") || contains(directory, "mamba");
    if (in_conda_environment.value_or(named_like_conda)) return Installer::conda;
    return Installer::unknown;
}

bool is_on(std::string_view library_path, std::string_view directory) {
    for (std::string_view entry : split(library_path, ":;")) {
        while (entry.size() > 1 && entry.ends_with('/')) entry.remove_suffix(1);
        if (entry == directory) return true;
    }
    return false;
}

}  // namespace

Provenance::Provenance(std::string_view path, std::string_view library_path, std::optional<bool> in_conda_environment)
    : installer(installer_of(directory_of(path), in_conda_environment)),
      on_library_path(is_on(library_path, directory_of(path))) {}

std::string_view Provenance::source() const {
    if (installer == Installer::pip) return "pip";
    if (installer == Installer::conda) return "conda";
    if (installer == Installer::simulated_card) return "simulated";
    if (on_library_path) return "LD_LIBRARY_PATH";
    return "system";
}

std::string_view Provenance::route() const {
    if (on_library_path) return "LD_LIBRARY_PATH";
    if (installer == Installer::pip) return "a pip package";
    if (installer == Installer::conda) return "a conda package";
    return "the loader's search path";
}

}  // namespace cuguard
