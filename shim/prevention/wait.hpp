// One thread's wait for other processes to free memory.
#pragma once

#include <chrono>
#include <string_view>

#include "tracer/trace/events.hpp"

namespace cuguard::shim {

class Recorder;

class Wait {
public:
    /// Says who is being waited for. The wait lasts as long as --retry allows.
    Wait(Recorder& recorder, const Call& call, std::string_view holders);

    /// Sleeps a little. False if the time is up, or the job has been asked to end.
    bool pause(Recorder& recorder);
    std::chrono::nanoseconds elapsed() const { return std::chrono::steady_clock::now() - began_; }

private:
    std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
    std::chrono::milliseconds next_pause_;
    uint32_t interrupts_;
};

}  // namespace cuguard::shim
