#include "tracer/calls/libraries.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "tracer/base/text.hpp"

namespace cuguard {
namespace {

/// GPU work needs these compilers too, although none of their calls is hooked.
constexpr std::string_view compiler_stems = "libnvrtc libnvJitLink";

// CUDA Toolkit release notes, "CUDA Toolkit and minimum required driver version for minor version compatibility".
constexpr std::pair<int, std::string_view> least_drivers[] = {
    {10, "410.48"}, {11, "450.80.02"}, {12, "525.60.13"}, {13, "580.65.06"}};

// The cuDNN support matrices for 8.9.1 and 9.11, and the toolkit's release notes, which drop Kepler in 12.0 and
// everything before Turing in 13.0. Each family's rows are in order of release.
constexpr CapabilityFloor floors[] = {
    {"libcudnn", "8.9.1", 50}, {"libcudnn", "9.11", 75}, {"libcublas", "12", 50},
    {"libcublas", "13", 75},   {"libcudart", "12", 50},  {"libcudart", "13", 75},
};

const ApiInfo* api_with_stem(std::string_view stem) {
    for (size_t i = 0; i < api_count; ++i) {
        const ApiInfo& api = info(static_cast<Api>(i));
        if (stem == api.stem) return &api;
    }
    return nullptr;
}

bool is_gpu_stem(std::string_view stem) {
    return api_with_stem(stem) != nullptr || stem.starts_with("libcudnn_") || is_one_of(stem, compiler_stems);
}

}  // namespace

std::string_view LibraryName::family() const {
    if (is(Api::cublaslt)) return library_stem(Api::cublas);
    return stem.substr(0, stem.find('_'));
}

std::string LibraryName::with_major() const {
    if (version.empty()) return fmt::format("{}.so", stem);
    return fmt::format("{}.so.{}", stem, major());
}

std::optional<int> LibraryName::built_for_cuda() const {
    const ApiInfo* api = api_with_stem(stem);
    const std::optional<uint16_t> number = parse_integer<uint16_t>(major());
    if (api == nullptr || !api->follows_cuda || !number) return std::nullopt;
    return *number * 1000;
}

std::optional<LibraryName> gpu_library(std::string_view path) {
    const std::string_view name = file_name(path);
    const size_t suffix = name.find(".so");
    if (suffix == name.npos || !(name.starts_with("libcu") || name.starts_with("libn"))) return std::nullopt;
    const std::string_view stem = name.substr(0, name.find_first_of("-."));
    // A dash starts a wheel's hash, but also the names of plugins such as libnccl-net.so.
    const bool plugin =
        name.substr(stem.size(), suffix - stem.size()).find_first_not_of("-0123456789abcdef") != name.npos;
    if (plugin || !is_gpu_stem(stem)) return std::nullopt;
    return LibraryName{stem, name.substr(std::min(suffix + 4, name.size()))};
}

LibraryName library_name(std::string_view path) { return gpu_library(path).value_or(LibraryName{}); }

bool is_driver_library(std::string_view path) { return library_name(path).is(Api::driver); }

std::string_view gpu_library_in(std::string_view message) {
    for (const std::string_view word : split(message, " :,`'()")) {
        if (gpu_library(word)) return word;
    }
    return {};
}

bool version_less(std::string_view a, std::string_view b) {
    const auto number = [](std::string_view part) { return parse_integer<int64_t>(part).value_or(0); };
    return std::ranges::lexicographical_compare(split(a, "."), split(b, "."), {}, number, number);
}

std::string cuda_version_text(int64_t version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

std::string cudnn_version_text(int64_t version) {
    const int64_t major_unit = version >= 90000 ? 10000 : 1000;
    return fmt::format("{}.{}.{}", version / major_unit, version % major_unit / 100, version % 100);
}

std::string capability_text(int capability) { return fmt::format("{}.{}", capability / 10, capability % 10); }

std::string_view least_driver(int64_t cuda) {
    for (const auto& [major, driver] : least_drivers) {
        if (major == cuda) return driver;
    }
    return {};
}

const CapabilityFloor* floor_above(std::string_view family, std::string_view version, int64_t capability) {
    for (const CapabilityFloor& floor : floors) {
        const bool applies = floor.family == family && !version_less(version, floor.from_version);
        if (applies && capability > 0 && capability < floor.capability) return &floor;
    }
    return nullptr;
}

}  // namespace cuguard
