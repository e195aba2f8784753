// Watches libraries load. dlopen leaves by a jump, since the loader searches the RUNPATH of whoever called it, so its
// result is learnt otherwise: when a constructor is about to run (see arrivals.cpp), or from the error that is pending
// when the thread next uses the loader or starts something in CUDA.
#pragma once

#include "shim/interpose/loader.hpp"

namespace cuguard::shim {

/// Records how the thread's last dlopen went, if that is still unknown.
void settle_load() noexcept;

/// Whether a library that defines CUDA's allocators is loaded.
bool is_cuda_loaded();

void attend_to_loader() noexcept;

/// Every call of the host's into the loader starts here, since it replaces the pending error.
inline void before_loader_call() {
    if (loader_dealings.need_attention) [[unlikely]] {
        attend_to_loader();
    }
}

}  // namespace cuguard::shim
