#include "tracer/trace/clock.hpp"

#include "tracer/base/system.hpp"
#include "tracer/base/text.hpp"

namespace cuguard {

Clock::Clock()
    : use_counter_(trim(read_file("/sys/devices/system/clocksource/clocksource0/current_clocksource")) ==
                   processor::counter_name),
      start_ns_(monotonic_ns()),
      start_(use_counter_ ? processor::counter() : start_ns_) {}

double Clock::tick_ns() const {
    if (!use_counter_) return 1 << dropped_bits;
    return static_cast<double>(monotonic_ns() - start_ns_ + 1) / static_cast<double>(now() + 1);
}

}  // namespace cuguard
