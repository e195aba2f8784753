// Keeps a library loaded for as long as the loader would have.
//
// When a module binds to a library that it does not link, or finds a function of it with dlsym(RTLD_DEFAULT), the
// loader notes the bond, and the library outlasts its own dlclose until that module has gone. For a hooked name the
// loader sees only a bond with cuguard. So we open such a library once more, and close it when its users have gone.
//
// That is done just before a dlclose that could unload it, and not at the binding. A lazy binding happens inside an
// allocation, which may not use the loader, and opening a library that is still arriving would run its constructors
// out of turn.
#pragma once

namespace cuguard::shim {

/// The code at `caller` has been given `target` by dlsym(RTLD_DEFAULT).
void note_lookup(const void* caller, const void* target);

/// Before `handle` is closed: opens those of its libraries that something else is bound to.
void keep_bound_libraries(void* handle) noexcept;

/// After a dlclose: one of our handles that is no longer needed, for the caller to close, or null. Closing it runs the
/// host's destructors, so that is not cuguard's own work.
void* take_spare_handle() noexcept;

}  // namespace cuguard::shim
