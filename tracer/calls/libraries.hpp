// What the file names of NVIDIA's libraries mean, and which cards and drivers each release needs.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "tracer/calls/apis.hpp"

namespace cuguard {

/// The parts of a file name such as libcudnn_ops-1a2b3c.so.9.1.0.
struct LibraryName {
    std::string_view stem;     ///< libcudnn_ops
    std::string_view version;  ///< 9.1.0, or empty

    /// libcudnn for every part of cuDNN, libcublas for cuBLASLt too, otherwise the stem.
    std::string_view family() const;
    std::string_view major() const { return version.substr(0, version.find('.')); }
    /// "libcudnn_ops.so.9", or "libcudnn_ops.so" if it has no version.
    std::string with_major() const;

    /// Whether it is the library that a program loads for this API.
    bool is(Api api) const { return stem == library_stem(api); }
    /// Whether it is that library or one of the same family.
    bool is_part_of(Api api) const { return family() == LibraryName{library_stem(api)}.family(); }
    /// The CUDA that it was built for, as 12000 for 12, if its name says so. Only the runtime's and cuBLAS's do.
    std::optional<int> built_for_cuda() const;
};

/// The one name under which an installed driver is found. Its libcuda.so is often missing, or the toolkit's stub.
inline constexpr char driver_soname[] = "libcuda.so.1";

/// Empty unless the path names a library that GPU work needs. The result points into `path`.
std::optional<LibraryName> gpu_library(std::string_view path);

/// As gpu_library, but blank for any other file.
LibraryName library_name(std::string_view path);

/// Whether the path names the driver's library, in any version.
bool is_driver_library(std::string_view path);

/// The first GPU library that a loader's message names, or an empty string.
std::string_view gpu_library_in(std::string_view message);

/// Compares dotted versions by their numbers.
bool version_less(std::string_view a, std::string_view b);

/// 12 for 12040.
constexpr int cuda_major(int version) { return version / 1000; }
/// "12.4" for 12040.
std::string cuda_version_text(int64_t version);
/// "8.9.7" for 8907, and "9.19.0" for 91900.
std::string cudnn_version_text(int64_t version);

/// "7.5" for 75.
std::string capability_text(int capability);

/// The oldest Linux driver that runs a CUDA major version, or an empty string.
std::string_view least_driver(int64_t cuda);

/// A release from which a library needs a newer GPU.
struct CapabilityFloor {
    std::string_view family;
    std::string_view from_version;
    int capability;  ///< 75 for 7.5
};

/// The earliest floor that rules out a card of this compute capability for this version, or null.
const CapabilityFloor* floor_above(std::string_view family, std::string_view version, int64_t capability);

}  // namespace cuguard
