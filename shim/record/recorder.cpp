#include "shim/record/recorder.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include "shim/interpose/fork.hpp"
#include "shim/interpose/listener.hpp"
#include "shim/record/recording.hpp"
#include "shim/record/thread.hpp"

namespace cuguard::shim {

Recorder::Recorder(Recording& owner, uint32_t lane_id)
    : lane(owner.store, lane_id),
      clock(owner.store.clock()),
      recording(owner),
      settings(owner.settings),
      context_changes_(owner.context_changes) {}

Follower& Recorder::model() const { return recording.model; }
const Log& Recorder::log() const { return recording.log; }

void Recorder::allow_quick_path() const {
    if (this_thread.serving.allocator == nullptr) this_thread.quick = &recording.mark.quick_calls();
}

void Recorder::relocate(const Driver* cuda, uint64_t context) noexcept {
    briefly([&] {
        context_changes_seen_ = context_changes_;
        int ordinal = no_device;
        const bool knows_device =
            context != 0 && cuda->current_device != nullptr && cuda->current_device(&ordinal) == 0;
        if (!knows_device) ordinal = no_device;
        const bool moved = ordinal != lane.place().device;
        lane.move_to({lane.place().thread, ordinal, context});
        if (moved && knows_device) device(ordinal);
        // A context that is current but has yet to be activated may not know its device, so it will be asked again.
        if (context != 0 && !knows_device) --context_changes_seen_;
    });
}

void Recorder::append(const Call& call) {
    const Place usual = lane.place();
    lane.move_to(call.place);
    lane.append(call);
    lane.move_to(usual);
}

void Recorder::intervene(std::string_view kind, std::string_view text, LogLevel level) {
    note(fact::Intervention{std::string(kind), std::string(text)});
    log().write(level, printable(text));
}

void Recorder::expect_verdict() {
    recording.store.record_failure();
    recording.model.stay_close();
    recording.cells.refresh(*this);
}

void Recorder::remember_if_first(const Call& call) {
    if (recording.first_call != nullptr) return;
    aside([&] {
        auto first = std::make_unique<Recording::FirstCall>(Recording::FirstCall{call.id, current_origin(*this)});
        const Recording::FirstCall* none = nullptr;
        if (recording.first_call.compare_exchange_strong(none, first.get())) std::ignore = first.release();
    });
}

const fact::Device& Recorder::device(int ordinal) {
    const fact::Device* known = recording.known_device(ordinal);
    if (known == nullptr && ordinal >= 0) {
        aside([&] {
            const Driver* cuda = driver();
            const std::optional<fact::Device> described = cuda != nullptr ? cuda->describe(ordinal) : std::nullopt;
            if (!described) return;
            note(*described);
            known = &recording.add_device(*described);
        });
    }
    return known != nullptr ? *known : or_blank<fact::Device>(std::nullopt);
}

Recorder& take_recorder(Recording& recording) {
    Recorder& recorder = recording.lend_recorder();
    recorder.lane.move_to({.thread = static_cast<uint32_t>(syscall(SYS_gettid))});
    this_thread.recorder = &recorder;
    recorder.allow_quick_path();
    listener::release_at_thread_exit();
    return recorder;
}

Recorder* open_recorder() noexcept {
    Recorder* recorder = this_thread.recorder;
    if (recorder != nullptr && recorder->recording.mark.is_this_process()) [[likely]] {
        return recorder;
    }
    if (listener::is_disabled()) return nullptr;

    const Recording* current = current_recording();
    if (current != nullptr && !current->mark.is_this_process()) start_as_child();
    this_thread.forget_recorder();
    aside([] {
        Recording& recording = begin_recording();
        if (this_thread.recorder == nullptr) take_recorder(recording);
    });
    return this_thread.recorder;
}

void close_recorder() noexcept {
    Recorder* recorder = this_thread.recorder;
    this_thread.forget_recorder();
    if (recorder == nullptr || !recorder->recording.mark.is_this_process()) return;
    quietly([&] { recorder->recording.take_back(*recorder); });
}

}  // namespace cuguard::shim
