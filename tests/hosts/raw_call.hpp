// Any hooked call, as the processor sees it: six registers, and words on the stack.
#pragma once

#include <cstdint>

struct Spill {
    uint64_t words[17];
};

#define RAW_PARAMETERS uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e, uint64_t f, Spill spill
#define RAW_ARGUMENTS a, b, c, d, e, f, spill
#define EXPORT extern "C" [[gnu::visibility("default")]]
