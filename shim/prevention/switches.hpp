// Prevention that works through the environment, and so lasts for this run only.
#pragma once

#include <vector>

#include "tracer/trace/facts.hpp"

namespace cuguard::shim {

/// Turns on each framework's growth switch, unless the user has given it a value that the framework honours.
void set_growth_switches();

/// Points the driver at a private JIT cache if the usual one cannot be used. Nothing of the user's is touched.
void replace_unusable_jit_cache();
/// Makes that cache, once the process turns out to use CUDA.
void make_private_jit_cache();

/// One for each variable that cuguard set, in this process or in an ancestor.
std::vector<fact::Intervention> switch_interventions();

}  // namespace cuguard::shim
