#include "shim/interpose/next_function.hpp"

#include <link.h>

#include "shim/interpose/module.hpp"

namespace cuguard::shim {

void* find_next_function(const char* name) {
    // The list is walked without the loader's lock, since the part up to the answer never changes.
    void* last_before_us = nullptr;
    bool past_us = false;
    for (const link_map* map = _r_debug.r_map; map != nullptr; map = map->l_next) {
        const Module module(*map);
        if (module.is_cuguard()) {
            past_us = true;
        } else if (void* address = module.find(name)) {
            if (past_us) return address;
            last_before_us = address;
        }
    }
    // cuguard was not preloaded but opened, so glibc comes before it.
    return last_before_us;
}

}  // namespace cuguard::shim
