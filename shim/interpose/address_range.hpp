// A stretch of the process's address space.
#pragma once

#include <cstdint>

namespace cuguard::shim {

struct AddressRange {
    uintptr_t begin = 0;
    uintptr_t size = 0;

    uintptr_t end() const { return begin + size; }
    bool contains(uintptr_t address) const { return address - begin < size; }
    bool contains(const void* address) const { return contains(reinterpret_cast<uintptr_t>(address)); }
};

}  // namespace cuguard::shim
