#include "shim/prevention/switches.hpp"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shim/prevention/variables.hpp"
#include "tracer/base/system.hpp"
#include "tracer/base/text.hpp"
#include "tracer/calls/frameworks.hpp"
#include "tracer/host/machine.hpp"
#include "tracer/host/runs.hpp"

namespace cuguard::shim {
namespace {

/// One for each user, whose size the driver limits.
std::string private_cache() { return run_directory({}, "jit-cache"); }

}  // namespace

void set_growth_switches() {
    for (const Framework& framework : frameworks()) {
        if (!framework.preallocates()) continue;
        const char* value = environment_value(framework.variable);
        if (value != nullptr && framework.honours(value)) continue;
        change_variable(std::string(framework.variable), std::string(framework.growth_value()));
    }
}

void replace_unusable_jit_cache() {
    if (probe_cache().problem.empty()) return;
    // A filled cache that the user named may be read-only on purpose.
    const char* named = environment_value("CUDA_CACHE_PATH");
    if (named != nullptr && access((std::string(named) + "/index").c_str(), R_OK) == 0) return;
    // The driver runs what it finds there, so the place must be one that no other user can write.
    const std::string directory = output_directory({});
    if (access(directory.c_str(), F_OK) != 0 || is_private_directory(directory))
        change_variable("CUDA_CACHE_PATH", private_cache());
}

void make_private_jit_cache() {
    const char* chosen = environment_value("CUDA_CACHE_PATH");
    if (chosen == nullptr || chosen != private_cache()) return;
    mkdir(output_directory({}).c_str(), 0700);
    mkdir(chosen, 0700);
    if (!is_private_directory(output_directory({})) || !is_private_directory(chosen))
        change_variable("CUDA_CACHE_DISABLE", "1");
}

std::vector<fact::Intervention> switch_interventions() {
    std::vector<fact::Intervention> done;
    const char* changed = environment_value(internal_variable::changed);
    const fact::Environment recorded = probe_environment();
    for (const std::string_view name : split(changed != nullptr ? changed : "", " ")) {
        if (!recorded.is_set(name)) continue;
        done.push_back({std::string(name), fmt::format("set {}={}", name, recorded.value(name))});
    }
    return done;
}

}  // namespace cuguard::shim
