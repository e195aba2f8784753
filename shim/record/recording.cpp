#include "shim/record/recording.hpp"

#include <unistd.h>

#include "shim/record/identity.hpp"
#include "shim/record/policy.hpp"
#include "tracer/host/runs.hpp"

namespace cuguard::shim {

Recording::Recording(const Settings& chosen, const Recording* parent)
    : settings(chosen),
      pid(getpid()),
      log(settings, pid),
      run_(parent != nullptr ? parent->run_ : ""),
      store(file_maker(), settings.max_trace,
            [this](const std::string& why) {
                log.write(LogLevel::warn, why + "; the job goes on, with no further trace");
            }),
      model(store),
      stacks(store) {}

GrowingFile::Maker Recording::file_maker() {
    if (!settings.write_trace) return {};
    return [this] {
        // The name is worked out from /proc, so it is kept only if there were descriptors to be had.
        const std::string run = run_.empty() ? run_name() : run_;
        std::string path = make_trace_file(make_run_directory(settings, run), program_name());
        run_ = run;
        return path;
    };
}

void Recording::set_policies(std::vector<Policy*> all) {
    policies = std::move(all);
    if (log.wants(LogLevel::trace)) return;
    mark.quick_calls() = quick_releases;
    if (std::ranges::none_of(policies, &Policy::sees_every_allocation)) mark.quick_calls() |= quick_allocations;
}

std::string Recording::directory() {
    const std::string path = store.path();
    return path.empty() ? path : std::string(directory_of(path));
}

Recorder& Recording::lend_recorder() {
    const std::lock_guard lock(mutex_);
    if (idle_recorders_.empty()) idle_recorders_.push_back(new Recorder(*this, lanes_++));
    Recorder& recorder = *idle_recorders_.back();
    idle_recorders_.pop_back();
    return recorder;
}

void Recording::take_back(Recorder& recorder) {
    const std::lock_guard lock(mutex_);
    idle_recorders_.push_back(&recorder);
}

const fact::Device* Recording::known_device(int ordinal) {
    const std::lock_guard lock(mutex_);
    const auto known = devices_.find(ordinal);
    return known != devices_.end() ? &known->second : nullptr;
}

const fact::Device& Recording::add_device(const fact::Device& device) {
    const std::lock_guard lock(mutex_);
    return devices_.try_emplace(device.device, device).first->second;
}

}  // namespace cuguard::shim
