// The shim's own heap, behind its private operator new.
//
// A hook may run while the host's malloc is locked: the host's allocator may itself get its memory from CUDA, or a
// signal handler may have interrupted it. So nothing of ours comes from malloc.
#pragma once

namespace cuguard::shim {

/// For the child of a fork, where another thread may have been changing the heap. What was allocated stays valid.
void abandon_heap();

}  // namespace cuguard::shim
