// What a name would have meant to a module, had cuguard not been there.
#pragma once

#include "shim/interpose/entry.hpp"

namespace cuguard::shim {

/// The function that the code at `caller` meant when it called the entry's export. Null if there is none.
void* linked_target(Entry entry, const void* caller) noexcept;

/// What dlsym(RTLD_DEFAULT) would find for the code at `caller`, past cuguard's export. With no caller, only the
/// global scope is searched.
void* default_target(Entry entry, const void* caller);

/// An export knows its caller only by the return address, which a tail call takes away. That is harmless until two
/// copies of a library are loaded. From then on, this points each module's references straight at their wrappers.
void separate_copies();

}  // namespace cuguard::shim
