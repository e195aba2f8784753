#include "tracer/host/liveness.hpp"

#include "tracer/base/system.hpp"
#include "tracer/host/runs.hpp"
#include "tracer/trace/growing_file.hpp"

namespace cuguard {

bool is_alive(pid_t pid, std::optional<uint64_t> start) {
    const std::optional<ProcessStatus> status = process_status(pid);
    return status && status->start == start.value_or(status->start) && status->state != 'Z';
}

/// A pid means nothing outside its namespace, but a writer also marks its file, which shows wherever the file does. The
/// pid is still needed for a copy of the file, for a file system without locks, and for format 1.
Writer writer_of(const std::string& trace, const format::Header& header) {
    if (is_alive(static_cast<pid_t>(header.pid), header.process_start)) return Writer::running;
    if (is_marked_as_being_written(trace)) return Writer::running;
    if (is_written_here(trace) || header.ending != format::Ending::none) return Writer::gone;
    return Writer::unknown;
}

}  // namespace cuguard
