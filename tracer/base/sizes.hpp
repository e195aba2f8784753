// Arithmetic on sizes that does not wrap around.
//
// A size comes from the job or from a trace, so it may be anything. A negative one reaches CUDA as nearly 2^64, and a
// plain sum would make it small again. Here a result that does not fit stays at the end of the range.
#pragma once

#include <cstdint>

namespace cuguard::saturating {

constexpr uint64_t add(uint64_t a, uint64_t b) {
    uint64_t sum = 0;
    return __builtin_add_overflow(a, b, &sum) ? UINT64_MAX : sum;
}

constexpr uint64_t add(uint64_t a, uint64_t b, uint64_t c) { return add(add(a, b), c); }

/// 0 if `b` is the larger.
constexpr uint64_t subtract(uint64_t a, uint64_t b) { return a > b ? a - b : 0; }

constexpr uint64_t multiply(uint64_t a, uint64_t b) {
    uint64_t product = 0;
    return __builtin_mul_overflow(a, b, &product) ? UINT64_MAX : product;
}

constexpr uint64_t multiply(uint64_t a, uint64_t b, uint64_t c) { return multiply(multiply(a, b), c); }

/// The next multiple of `unit`, which may not be 0.
constexpr uint64_t round_up(uint64_t size, uint64_t unit) { return add(size, (unit - size % unit) % unit); }

}  // namespace cuguard::saturating
