#include "shim/prevention/switches.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include "shim/startup.hpp"
#include "tracer/frameworks.hpp"
#include "tracer/machine/machine.hpp"
#include "tracer/runs.hpp"
#include "tracer/system.hpp"
#include "tracer/text.hpp"

namespace cuguard::shim {

void set_growth_switches() {
    for (const Framework& framework : frameworks()) {
        if (!framework.preallocates()) continue;
        const char* value = environment_value(framework.variable);
        if (value != nullptr && framework.honours(value)) continue;
        change_variable(std::string(framework.variable), std::string(framework.growth_value()));
    }
}

void replace_unusable_jit_cache() {
    if (!probe_cache().has("problem")) return;
    // The driver runs what it finds there, so the place must be one that no other user can write.
    const std::string cache = make_run_directory({}, run_name()) + "/jit-cache";
    mkdir(cache.c_str(), 0700);
    if (is_private_directory(cache)) change_variable("CUDA_CACHE_PATH", cache);
}

std::vector<Note> switch_interventions() {
    std::vector<Note> notes;
    const char* changed = environment_value(internal_variable::changed);
    const Note recorded = environment_note();
    for (const std::string_view name : split(changed != nullptr ? changed : "", " ")) {
        if (!recorded.has(name)) continue;
        notes.push_back(
            Note{"intervention"}.add("kind", name).add("text", fmt::format("set {}={}", name, recorded.text(name))));
    }
    return notes;
}

}  // namespace cuguard::shim
