// Makes our private copy of libunwind fit to run inside a hook.
#pragma once

namespace cuguard::shim {

class Module;

/// Replaces what libunwind would get from glibc, where that could touch the host's descriptors or its malloc.
void replace_unwinder_imports(const Module& libunwind);

/// For when a thread ends.
void release_unwinder_cache();

}  // namespace cuguard::shim
