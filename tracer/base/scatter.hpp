// The hash for tables that are keyed by addresses, whose low bits are all alike.
#pragma once

#include <cstddef>
#include <cstdint>

namespace cuguard {

struct Scatter {
    size_t operator()(uint64_t key) const {
        const unsigned __int128 product = static_cast<unsigned __int128>(key) * 0x9e3779b97f4a7c15;
        return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
    }
};

}  // namespace cuguard
