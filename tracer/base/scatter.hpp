// The hash for tables that are keyed by addresses, whose low bits are all alike.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace cuguard {

struct Scatter {
    size_t operator()(uint64_t key) const {
        const unsigned __int128 product = static_cast<unsigned __int128>(key) * 0x9e3779b97f4a7c15;
        return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
    }
};

/// Erases an entry of a robin_map, without the search for the next one that erase(iterator) makes.
void erase_at(auto& table, const auto& entry) {
    if constexpr (requires { table.erase_fast(entry); }) {
        table.erase_fast(entry);
    } else {
        // Debian 12's is older.
        table.erase(typename std::remove_reference_t<decltype(table)>::key_type(entry->first));
    }
}

}  // namespace cuguard
