// Sizes, times and switches, as people type them and as we show them.
#pragma once

#include <chrono>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace cuguard {

constexpr uint64_t KiB = 1024;
constexpr uint64_t MiB = 1024 * KiB;
constexpr uint64_t GiB = 1024 * MiB;

/// Input that cannot be used. The message says why, for the person who supplied it.
struct InputError : std::runtime_error {
    using std::runtime_error::runtime_error;
};

/// An amount of a card's memory: a size, a share of the card, or the smaller of the two.
struct Amount {
    uint64_t bytes = UINT64_MAX;
    double share = 1;

    uint64_t of(uint64_t card_bytes) const;
    bool operator==(const Amount&) const = default;
};

// Each parser ignores case and surrounding blanks, and throws InputError.
uint64_t parse_size(std::string_view text);
Amount parse_amount(std::string_view text);
std::chrono::milliseconds parse_time(std::string_view text);
bool parse_switch(std::string_view text);

/// "5100 MiB", "1.5 MiB", "12 KiB" or "8 B". Large sizes stay in MiB, the unit of nvidia-smi.
std::string format_size(uint64_t bytes);
/// "850 ns", "1.2 ms" or "30 s".
std::string format_time(std::chrono::nanoseconds time);
/// "1 GPU", "2 GPUs" or "3 processes".
std::string counted(uint64_t count, std::string_view noun);

}  // namespace cuguard
