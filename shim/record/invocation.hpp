// The slow path of a hooked call: everything beyond a plain allocation or free that succeeds.
#pragma once

#include "shim/record/thread.hpp"

namespace cuguard::shim {

/// One call in progress. It has no destructor, since it lies beneath the real call.
struct Invocation {
    Call call;
    const void* caller = nullptr;
    Nesting outer;  ///< what the thread was inside when the call came

    /// A memory query's outputs, for --reserve and --limit to lower. Either may be null.
    uint64_t* free = nullptr;
    uint64_t* total = nullptr;

    uint64_t admitted = 0;  ///< bytes that --limit holds for it while it runs
    int admitted_on = 0;
    bool judged = false;  ///< whether --limit decided on this call, rather than on one around or inside it
};

/// Whether cuguard records the call. If it is not to be made, it also sets a status.
bool before_call(Invocation& invocation) noexcept;

/// After a failed attempt: whether to make another, having done what can be done.
bool should_retry(Invocation& invocation) noexcept;

void after_call(Invocation& invocation) noexcept;

}  // namespace cuguard::shim
