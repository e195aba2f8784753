// Evidence about the machine that takes no CUDA call. The shim gathers it after a failure, `doctor` before a job.
// docs/trace-format.md lists the notes' keys.
#pragma once

#include "tracer/trace/events.hpp"

namespace cuguard {

/// The GPU-related variables, and no others.
Note environment_note();

/// The kernel module, the device nodes, and whether this is a container.
Note probe_machine();

/// Limits on host memory, and how much of each is used.
Note probe_host();

/// Where the driver's JIT cache is, with a `problem` if it cannot be used.
Note probe_cache();

/// Every copy of a GPU library on the loader's path, in the usual places, in this Python environment and in
/// `more_directories`. Each real file appears once.
std::vector<Note> probe_copies(const std::vector<std::string>& more_directories);

/// What NVML says of the GPU with this UUID and of the processes on it; with no UUID, only how many GPUs there are.
/// `have_context` says whether this process should be among them. Gives up after a few seconds.
std::vector<Note> probe_nvml(const std::string& uuid, bool have_context);

}  // namespace cuguard
