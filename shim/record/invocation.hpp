// The slow path of a hooked call: everything beyond a plain allocation or free that succeeds.
#pragma once

#include "shim/record/thread.hpp"
#include "tracer/trace/events.hpp"

namespace cuguard::shim {

/// One call in progress. It has no destructor, since it lies beneath the real call.
struct Invocation {
    Call call;
    const void* caller = nullptr;
    Nesting outer;  ///< what the thread was inside when the call came

    /// A memory query's outputs, for a policy to lower. Either may be null.
    uint64_t* free = nullptr;
    uint64_t* total = nullptr;
    uint64_t withheld = 0;  ///< how much of what is free the answer keeps back as a reserve
};

/// Whether cuguard records the call. If it is not to be made, it also sets a status.
bool before_call(Invocation& invocation) noexcept;

/// After a failed attempt: whether to make another, having done what can be done.
bool should_retry(Invocation& invocation) noexcept;

void after_call(Invocation& invocation) noexcept;

/// Reads the card anew before a create is attempted, once something has been done to make room.
void measure_before(Call& create);

}  // namespace cuguard::shim
