// All that interposition needs from the rest of the shim. record/hooks.cpp has the first, and session.cpp the others.
#pragma once

#include <string_view>

#include "tracer/calls/table.hpp"

namespace cuguard::shim::listener {

/// The function that takes the call's arguments and a Target.
void* hook_of(CallId id);

bool is_disabled() noexcept;

/// The process is likely to call CUDA, and this thread is about to use the loader anyway. So now is the time for
/// whatever a hook must not do.
void prepare_for_calls() noexcept;

/// The last `count` modules have been relocated, and this thread holds the loader's lock.
void on_arrival(uint64_t count) noexcept;

/// A GPU library did load, or did not.
void on_load(std::string_view library);
void on_failed_load(std::string_view library, std::string_view error);
/// A library that uses CUDA was opened in a way that hides its calls.
void on_hidden_library(std::string_view library);

/// The thread has something that must be given back when it ends.
void release_at_thread_exit();

}  // namespace cuguard::shim::listener
