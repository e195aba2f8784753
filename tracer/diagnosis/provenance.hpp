// Where a library came from. Nothing here looks at the disk, so a rule gives the same answer on any machine.
#pragma once

#include <optional>
#include <string_view>

namespace cuguard {

/// Who put the file there, and whether LD_LIBRARY_PATH leads to it. Both can hold, as for a pip package on that path.
struct Provenance {
    enum class Installer { unknown, pip, conda, simulated_card };

    Installer installer = Installer::unknown;
    bool on_library_path = false;

    /// `library_path` is the value of LD_LIBRARY_PATH. Whoever can look at the disk says whether the file is
    /// `in_conda_environment`; otherwise the names of its directories decide.
    Provenance(std::string_view path, std::string_view library_path,
               std::optional<bool> in_conda_environment = std::nullopt);

    /// Whose it is: "pip", "conda", "simulated", and for any other "LD_LIBRARY_PATH" or "system".
    std::string_view source() const;
    /// How the loader came upon it. It completes "by way of ...".
    std::string_view route() const;
};

}  // namespace cuguard
