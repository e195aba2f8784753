// What the tracer needs of the processor. With shim/interpose/arch/entries.S, all that is specific to x86-64.
#pragma once

#include <cstdint>
#include <string_view>

namespace cuguard::processor {

/// The kernel's name for the counter as a clock source.
constexpr std::string_view counter_name = "tsc";

inline uint64_t counter() { return __builtin_ia32_rdtsc(); }

}  // namespace cuguard::processor
