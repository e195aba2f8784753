#include "shim/startup.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "shim/interpose/listener.hpp"
#include "shim/interpose/loader.hpp"
#include "shim/interpose/loads.hpp"
#include "shim/interpose/redirects.hpp"
#include "shim/prevention/switches.hpp"
#include "shim/prevention/variables.hpp"
#include "shim/session.hpp"
#include "tracer/base/log.hpp"
#include "tracer/base/mutex.hpp"
#include "tracer/base/text.hpp"

namespace cuguard::shim {
namespace {

struct Configuration {
    std::vector<std::string> complaints;
    Settings settings = read_settings(complaints);
};

constinit std::atomic<const Configuration*> current = nullptr;

const Configuration* configuration() noexcept {
    const Configuration* known = current.load(std::memory_order_acquire);
    if (known != nullptr) return known;
    quietly([&] {
        auto fresh = std::make_unique<Configuration>();
        if (!current.compare_exchange_strong(known, fresh.get())) return;
        known = fresh.release();
        if (!known->settings.disable) watch_threads_and_forks();
    });
    return known;
}

/// Once for a whole tree of processes: a digest in the environment tells descendants what has been said.
void complain(const Configuration& found) {
    std::vector<std::string> lines;
    size_t digest = 0;
    for (const std::string& complaint : found.complaints) {
        lines.push_back(complaint + "; carrying on without it");
        digest ^= std::hash<std::string>{}(complaint);
    }
    const char* said = environment_value(internal_variable::warned);
    if (said != nullptr && said == std::to_string(digest)) return;
    Log(found.settings, getpid()).write(LogLevel::warn, lines);
    set_variable(internal_variable::warned, std::to_string(digest));
}

/// Descendants may start in other directories.
void anchor_path(const char* name, const std::string& absolute) {
    if (!absolute.empty() && environment_value(name)[0] != '/') set_variable(name, absolute);
}

[[gnu::constructor]] void start() {
    // Once for all, since each use of the heap would otherwise do it.
    const SignalsDeferred deferred;
    const Configuration* found = configuration();
    if (found == nullptr || found->settings.disable) return;
    quietly([&] {
        watch_stderr();
        if (!found->complaints.empty()) complain(*found);
        anchor_path("CUGUARD_OUTPUT", found->settings.output);
        anchor_path("CUGUARD_LOG_FILE", found->settings.log_file);
        // Python copies the environment as it starts, so this cannot wait for the first CUDA call.
        if (found->settings.growth) set_growth_switches();
        if (found->settings.fix) replace_unusable_jit_cache();
        if (is_cuda_loaded()) {
            listener::prepare_for_calls();
            listener::on_arrival(UINT64_MAX);
        }
    });
}

/// A program may give up straight after a failed dlopen. The exit handler that this registers still runs.
[[gnu::destructor]] void finish() { settle_load(); }

}  // namespace

const Settings& settings() noexcept {
    if (const Configuration* found = configuration()) [[likely]] {
        return found->settings;
    }
    // Without the memory to read settings, there is none to trace with either.
    static constinit union Fallback {
        Settings settings{.disable = true};
        ~Fallback() {}
    } fallback{};
    return fallback.settings;
}

}  // namespace cuguard::shim
