// `cuguard doctor`: will this machine, or this Python environment, get its handles?
#pragma once

#include <optional>
#include <string>

namespace cuguard {

struct DoctorOptions {
    std::optional<std::string> python;
    std::optional<std::string> card;
    std::string timeout = "2min";
    bool json = false;
    /// Set only where doctor starts itself as a trial: `context` or `handles`.
    std::string trial;
};

/// Returns 0 if the context and the handles were made, and 1 if not. Throws InputError.
int doctor(const DoctorOptions& options);

}  // namespace cuguard
