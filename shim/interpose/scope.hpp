// What a name would have meant to a module, had cuguard not been there.
#pragma once

#include "shim/interpose/entry.hpp"

namespace cuguard::shim {

/// The function that the code at `caller` meant when it called the entry's export. Null if there is none.
void* linked_target(Entry entry, const void* caller) noexcept;

/// The first definition in the global scope, past cuguard's export.
void* global_target(Entry entry);
/// The first in the local scope of the module at `caller`. `version` may be null.
void* local_target(Entry entry, const void* caller, const char* version);

}  // namespace cuguard::shim
