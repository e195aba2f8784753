// What a simulated card is like, and how people write that down.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "tracer/base/units.hpp"

namespace cuguard::sim {

constexpr int max_gpus = 16;

enum class Library { cudnn, cublas, cublaslt, cusolver, cusparse, cufft, curand, nccl };
constexpr std::array<std::string_view, 8> library_names = {"cudnn",    "cublas", "cublaslt", "cusolver",
                                                           "cusparse", "cufft",  "curand",   "nccl"};

/// How one library's create call behaves. Statuses are in the library's own numbering.
struct HandleModel {
    uint64_t first = 0;  ///< The first handle in a context. What exceeds `later` stays until the context goes.
    uint64_t later = 0;
    int oom_status = 0;     ///< 0 for the library's usual one.
    int forced_status = 0;  ///< Returned by every create, unless 0.

    bool operator==(const HandleModel&) const = default;
};

struct Version {
    int major = 0;
    int minor = 0;
    int patch = 0;

    /// In CUDA's encoding: 12.4 is 12040.
    int cuda_number() const { return major * 1000 + minor * 10; }
    auto operator<=>(const Version&) const = default;
};

enum class Nvml { ok, absent, hang, foreign_pids, empty, duplicates };

/// The defaults are the preset `6gb`. card_help() says what each field means.
struct Card {
    std::string name = "Simulated 6GB";
    uint64_t size = 5911 * MiB;
    Version compute_capability = {6, 1};
    int gpus = 1;
    uint64_t others = 211 * MiB;
    uint64_t context = 100 * MiB;
    std::array<HandleModel, library_names.size()> handles = {{{520 * MiB, 8 * MiB},
                                                              {100 * MiB, 8 * MiB},
                                                              {2 * MiB, 2 * MiB},
                                                              {20 * MiB, 2 * MiB},
                                                              {10 * MiB, 2 * MiB},
                                                              {10 * MiB, 2 * MiB},
                                                              {2 * MiB, 2 * MiB},
                                                              {30 * MiB, 30 * MiB}}};
    Version driver = {13, 0};
    Version cudnn_version;
    int toolkit = 12;
    std::string share;

    int init_status = 0;
    int kernel_fault = 0;
    bool exclusive = false;
    bool recovers = true;
    bool inner_visible = true;
    bool needs_jit_cache = false;
    Nvml nvml = Nvml::ok;
    std::string hide;

    HandleModel& handle(Library library) { return handles[static_cast<size_t>(library)]; }
    const HandleModel& handle(Library library) const { return handles[static_cast<size_t>(library)]; }
    bool operator==(const Card&) const = default;
};

/// Reads comma-separated key=value pairs over `base`, or over a preset if one is among them. Throws InputError.
Card parse_card(std::string_view text, Card base = {});

/// The nearest preset and what differs from it, which parse_card() reads back.
std::string to_string(const Card& card);

/// The presets and the keys, for --help.
std::string card_help();

}  // namespace cuguard::sim
