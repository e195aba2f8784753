// Variable-length integers. The number of trailing zeros in the first byte is the number of bytes that follow, so
// both directions take one unaligned word and no loop. Buffers need `slack` spare bytes at their end.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>

namespace cuguard::varint {

static_assert(std::endian::native == std::endian::little);

constexpr size_t longest = 9;
constexpr size_t slack = 16;

inline void put(uint8_t*& out, uint64_t value) {
    if (value >> 56) [[unlikely]] {
        *out = 0;
        std::memcpy(out + 1, &value, 8);
        out += longest;
        return;
    }
    // x * 37 >> 8 equals x / 7 up to 56.
    const unsigned extra = (63 - std::countl_zero(value | 1)) * 37 >> 8;
    const uint64_t word = (value << 1 | 1) << extra;
    std::memcpy(out, &word, 8);
    out += extra + 1;
}

inline uint64_t get(const uint8_t*& in) {
    uint64_t word;
    if (*in == 0) [[unlikely]] {
        std::memcpy(&word, in + 1, 8);
        in += longest;
        return word;
    }
    std::memcpy(&word, in, 8);
    const unsigned length = std::countr_zero(word) + 1;
    in += length;
    return word << (64 - 8 * length) >> (64 - 7 * length);
}

/// Maps small numbers of either sign to small numbers.
constexpr uint64_t zigzag(int64_t value) { return static_cast<uint64_t>(value) << 1 ^ (value >> 63); }
constexpr int64_t unzigzag(uint64_t value) { return static_cast<int64_t>(value >> 1 ^ -(value & 1)); }

}  // namespace cuguard::varint
