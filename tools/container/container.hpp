// `cuguard container`: a `docker run` or `podman run`, with cuguard mounted and put before the image's entrypoint.
#pragma once

#include "tools/run/run.hpp"

namespace cuguard {

/// Becomes the engine. Throws InputError.
[[noreturn]] void run_container(const RunOptions& options);

}  // namespace cuguard
