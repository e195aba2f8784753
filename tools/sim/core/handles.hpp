// What creating a handle does, for every library alike.
#pragma once

#include <cstdint>

#include "tools/sim/card.hpp"
#include "tools/sim/export.hpp"

namespace cuguard::sim {

/// A library, and its own codes for the ways in which a call can fail.
struct HandleKind {
    Library library;
    int bad_argument;
    int not_initialised;
    int out_of_memory;
    int internal_error;
};

/// Starts the library's private runtime, makes a context if there is none, and allocates what the handle costs.
/// Returns the library's status. A handle is a small number, written only on success.
SIM_CORE int create_handle(const HandleKind& kind, const Release& caller, uintptr_t* handle);
SIM_CORE int destroy_handle(const HandleKind& kind, uintptr_t handle);

/// The same, in the types of the library's header.
template <class Status, class Handle>
Status create(const HandleKind& kind, Handle* handle) {
    uintptr_t number = 0;
    const int status = handle != nullptr ? create_handle(kind, release, &number) : kind.bad_argument;
    if (status == 0) *handle = (Handle)number;  // A pointer for most libraries, an int for cuFFT.
    return static_cast<Status>(status);
}

template <class Status, class Handle>
Status destroy(const HandleKind& kind, Handle handle) {
    return static_cast<Status>(destroy_handle(kind, (uintptr_t)handle));
}

}  // namespace cuguard::sim
