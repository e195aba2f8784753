#include "tools/run/afterword.hpp"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>

#include "tracer/host/machine.hpp"
#include "tracer/trace/lane.hpp"
#include "tracer/trace/store.hpp"

namespace cuguard {
namespace {

using namespace std::chrono_literals;

/// After this long, those who hold the card now say little about the failure. It leaves time for a core dump.
constexpr auto evidence_lasts = 30s;
/// Each takes a moment, and the ranks of one job mostly fail alike.
constexpr size_t most_afterwords = 4;

bool is_recent(const Process& process, const Call& call) {
    const auto then = std::chrono::nanoseconds(process.header.start_unix_ns) + process.duration(call.end);
    return std::chrono::system_clock::now().time_since_epoch() - then < evidence_lasts;
}

/// The failure that ended the process without a word from NVML, or null.
const Failure* unprobed_failure(const Trace& trace) {
    const Process& process = trace.state.process;
    const bool is_whole = !trace.cut_short && process.header.abandoned == 0;
    if (!is_whole || !process.ended() || process.succeeded() || process.header.version != format::version)
        return nullptr;
    for (const Failure& failure : trace.state.failures.list) {
        const bool is_open =
            failure.returned_error() && !failure.recovered && !failure.absorbed && !failure.evidence.nvml;
        const bool is_on_known_gpu = trace.state.devices.contains(failure.call.device());
        if (is_open && is_on_known_gpu && is_recent(process, failure.call)) return &failure;
    }
    return nullptr;
}

std::vector<Note> probe_holders(const State& state, const Call& call) {
    Occupancy occupancy = probe_nvml(state.devices.at(call.device()).uuid, false);
    // The driver may be slow to let go of the process itself.
    std::erase_if(occupancy.holders, [&](const fact::Holder& holder) {
        return holder.pid == static_cast<pid_t>(state.process.header.pid);
    });

    std::vector<Note> notes{
        to_note(fact::Probe{
            .call = call.info().name, .status = call.status, .in_pool = call.is(Call::in_pool), .late = true}),
        to_note(occupancy.card)};
    for (const fact::Holder& holder : occupancy.holders) notes.push_back(to_note(holder));
    return notes;
}

/// Writes the notes into a lane in memory, and adds that lane's chunks to the file. The header changes last, so until
/// then readers see nothing of them.
void append_notes(const std::string& path, const std::vector<Note>& notes, Ticks time) {
    Store scratch({}, UINT64_MAX);
    Lane lane(scratch, format::afterword_lane);
    for (const Note& note : notes) lane.append(note, time);

    const Descriptor file(open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
    format::Header header = read_header(TraceFile(path));
    const auto write_at = [&](uint64_t offset, const void* bytes, size_t size) {
        return pwrite(file.get(), bytes, size, static_cast<off_t>(offset)) == static_cast<ssize_t>(size);
    };
    for (const Link* link = scratch.newest_chain()->start; link != nullptr; link = link->next) {
        link->chunk->sequence = ++header.last_sequence;
        if (!write_at(header.file_size, link->chunk, link->chunk->size)) return;
        header.file_size += link->chunk->size;
    }
    write_at(0, &header, sizeof header);
}

pid_t start_helper(const std::string& path) {
    const pid_t pid = fork();
    if (pid != 0) return pid;
    setenv("CUGUARD_DISABLE", "1", 1);
    execl("/proc/self/exe", "cuguard", "run", afterword_option, path.c_str(), nullptr);
    _exit(1);
}

}  // namespace

bool add_afterwords(const std::vector<Trace>& traces) {
    std::vector<pid_t> helpers;
    for (const Trace& trace : traces) {
        if (helpers.size() == most_afterwords || unprobed_failure(trace) == nullptr) continue;
        if (const pid_t pid = start_helper(trace.path); pid > 0) helpers.push_back(pid);
    }
    for (const pid_t pid : helpers) waitpid(pid, nullptr, 0);
    return !helpers.empty();
}

void write_afterword(const std::string& path) {
    const Trace trace = load_trace(path, nullptr, {}, Start::latest_checkpoint);
    if (const Failure* failure = unprobed_failure(trace)) {
        append_notes(path, probe_holders(trace.state, failure->call), trace.state.last_time + 1);
    }
}

}  // namespace cuguard
