// Evidence about the machine that takes no CUDA call. The shim gathers it after a failure, `doctor` before a job.
#pragma once

#include "tracer/trace/facts.hpp"

namespace cuguard {

/// The GPU-related variables, and no others.
fact::Environment probe_environment();

/// The kernel module, the device nodes, and whether this is a container.
fact::Machine probe_machine();

/// Limits on host memory, and how much of each is used.
fact::Host probe_host();

/// Where the driver's JIT cache is, with a `problem` if it cannot be used.
fact::Cache probe_cache();

/// Every copy of a GPU library on the loader's path, in the usual places, in this Python environment and in
/// `more_directories`. Each real file appears once.
std::vector<fact::Copy> probe_copies(const std::vector<std::string>& more_directories);

/// A GPU, and the processes on it.
struct Occupancy {
    fact::Nvml card;
    std::vector<fact::Holder> holders;
};

/// What NVML says of the GPU with this UUID and of the processes on it; with no UUID, only how many GPUs there are.
/// `have_context` says whether this process should be among them. Gives up after a few seconds.
Occupancy probe_nvml(const std::string& uuid, bool have_context);

}  // namespace cuguard
