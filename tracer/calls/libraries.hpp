// The names of NVIDIA's libraries, and which cards and drivers each release needs.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace cuguard {

/// The parts of a file name such as libcudnn_ops-1a2b3c.so.9.1.0.
struct LibraryName {
    std::string_view stem;     ///< libcudnn_ops
    std::string_view version;  ///< 9.1.0, or empty

    /// libcudnn for every part of cuDNN, libcublas for cuBLASLt too, otherwise the stem.
    std::string_view family() const;
    std::string_view major() const { return version.substr(0, version.find('.')); }
};

/// Empty unless the path names a library that GPU work needs. The result points into `path`.
std::optional<LibraryName> gpu_library(std::string_view path);

/// The first GPU library that a loader's message names, or an empty string.
std::string_view gpu_library_in(std::string_view message);

/// Compares dotted versions by their numbers.
bool version_less(std::string_view a, std::string_view b);

/// "12.4" for 12040.
std::string cuda_version_text(int64_t version);
/// "8.9.7" for 8907, and "9.19.0" for 91900.
std::string cudnn_version_text(int64_t version);

/// The oldest Linux driver that runs a CUDA major version, or an empty string.
std::string_view least_driver(int64_t cuda_major);

/// A release from which a library needs a newer GPU.
struct CapabilityFloor {
    std::string_view family;
    std::string_view from_version;
    int capability;  ///< 75 for 7.5
};

/// The earliest floor that rules out a card of this compute capability for this version, or null.
const CapabilityFloor* floor_above(std::string_view family, std::string_view version, int64_t capability);

}  // namespace cuguard
