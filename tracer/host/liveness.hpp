// Whether a process is alive.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "tracer/trace/format.hpp"

namespace cuguard {

/// Whether the process with this pid, in this pid namespace, has yet to end. Pids are used again, so give the time at
/// which it started, if that is known.
bool is_alive(pid_t pid, std::optional<uint64_t> start);

enum class Writer : uint8_t {
    running,
    gone,
    unknown,  ///< it ran on another host or in another pid namespace, and shows no sign of life
};

/// How the process that wrote a trace stands. `header` is that trace's.
Writer writer_of(const std::string& trace, const format::Header& header);

}  // namespace cuguard
