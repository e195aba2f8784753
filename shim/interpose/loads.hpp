// Watches libraries load. dlopen leaves by a jump, since the loader searches the RUNPATH of whoever called it, so its
// result is learnt afterwards: from the error that is pending when the thread next uses the loader or CUDA.
#pragma once

#include "shim/record/thread.hpp"

namespace cuguard::shim {

/// Records how the thread's last dlopen went, if that is still unknown.
void settle_load() noexcept;

void attend_to_loader() noexcept;

/// Every call of the host's into the loader starts here, since it replaces the pending error.
inline void before_loader_call() {
    if (this_thread.loader_attention) [[unlikely]] {
        attend_to_loader();
    }
}

}  // namespace cuguard::shim
