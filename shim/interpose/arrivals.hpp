// What is done for modules that have just been loaded, before any code of theirs runs.
#pragma once

#include <cstdint>

namespace cuguard::shim {

/// How far the loader has got with the modules in its list. Another thread may be in the middle of a load.
enum class LoadState : uint8_t { relocated, unknown };

/// Sees to the modules that have been loaded since it last did. It may take the loader's lock.
void receive_modules(LoadState state) noexcept;

}  // namespace cuguard::shim
