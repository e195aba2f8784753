// Where the calling thread's own stack lies.
#pragma once

#include "shim/interpose/address_range.hpp"

namespace cuguard::shim {

/// The stack that the thread was started on. A coroutine or a signal handler may be running on another. This takes no
/// lock and no memory.
AddressRange find_thread_stack();

}  // namespace cuguard::shim
