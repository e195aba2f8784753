// The clock of a trace: the processor's counter where the kernel trusts it, since it is cheaper to read.
#pragma once

#include <chrono>

#include "tracer/base/processor.hpp"
#include "tracer/trace/events.hpp"

namespace cuguard {

class Clock {
public:
    Clock();

    Ticks now() const {
        const uint64_t count = use_counter_ ? processor::counter() : monotonic_ns();
        return count > start_ ? (count - start_) >> dropped_bits : 0;
    }

    /// A tick's length, as measured from the start until now.
    double tick_ns() const;

private:
    /// A few nanoseconds' resolution is plenty, and saves a byte in most records.
    static constexpr int dropped_bits = 4;

    static uint64_t monotonic_ns() { return std::chrono::steady_clock::now().time_since_epoch().count(); }

    bool use_counter_;
    uint64_t start_ns_;
    uint64_t start_;
};

}  // namespace cuguard
