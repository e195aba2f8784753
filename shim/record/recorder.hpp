// A thread's means of recording, and of asking what has been recorded.
#pragma once

#include "shim/cuda/driver.hpp"
#include "shim/record/stacks/stacks.hpp"
#include "tracer/base/settings.hpp"
#include "tracer/trace/clock.hpp"
#include "tracer/trace/facts.hpp"
#include "tracer/trace/lane.hpp"

namespace cuguard {
class Follower;
class Log;
}  // namespace cuguard

namespace cuguard::shim {

class Recording;

/// When its thread ends, the next new one takes it over.
class Recorder {
public:
    Recorder(Recording& owner, uint32_t lane_id);

    Lane lane;
    const Clock clock;
    Recording& recording;
    const Settings& settings;
    StackCache stacks;
    int failed_device = no_device;  ///< where a context could not be made, inside the current call

    /// Brings the lane's context and device up to date.
    void locate() {
        const Driver* cuda = driver();
        uint64_t context = 0;
        if (cuda != nullptr && cuda->current_context != nullptr && cuda->current_context(&context) != 0) context = 0;
        const bool context_may_be_new = context_changes_.load(std::memory_order_relaxed) != context_changes_seen_;
        if (context != lane.place().context || context_may_be_new) [[unlikely]] {
            relocate(cuda, context);
        }
    }

    /// Records a call at its own place.
    void append(const Call& call);
    void note(const Fact auto& fact) { lane.append(to_note(fact), clock.now()); }
    /// Records something that cuguard did to the job, and logs it.
    void intervene(std::string_view kind, std::string_view text, LogLevel level = LogLevel::info);
    /// To be called before recording anything that a verdict could be about.
    void expect_verdict();
    /// Keeps the process's first successful call, for the sake of children that are forked after it.
    void remember_if_first(const Call& call);

    /// The device's description, which is recorded the first time. It is blank if the driver cannot tell.
    const fact::Device& device(int ordinal);

    Follower& model() const;
    const Log& log() const;

    /// Lets this thread's frequent calls be recorded by their hooks alone.
    void allow_quick_path() const;

private:
    void relocate(const Driver* cuda, uint64_t context) noexcept;

    const std::atomic<uint32_t>& context_changes_;
    uint32_t context_changes_seen_ = 0;
};

/// The thread's recorder. Begins the recording if need be. Null if cuguard is disabled or has no memory.
Recorder* open_recorder() noexcept;
/// For when the thread ends.
void close_recorder() noexcept;

}  // namespace cuguard::shim
