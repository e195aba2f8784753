#include "tools/run/aftermath.hpp"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <set>

#include "tools/common/names.hpp"
#include "tools/common/traces.hpp"
#include "tools/run/afterword.hpp"
#include "tracer/base/log.hpp"
#include "tracer/base/text.hpp"
#include "tracer/diagnosis/verdict.hpp"
#include "tracer/host/retention.hpp"
#include "tracer/host/runs.hpp"

namespace cuguard {
namespace {

using format::Header;

/// One of this size is read in a few hundredths of a second.
constexpr uint64_t short_trace = 4 * MiB;

/// Other ranks' traces are for their own parents to look after.
std::string_view own_part() {
    const char* part = environment_value(part_variable);
    return part != nullptr ? part : "";
}

/// Lets `change` alter each trace's header, of which the given bytes are then written back if it says so.
void update_headers(const std::string& directory, size_t offset, size_t length, auto change) {
    for (const std::string& path : traces_in(directory, own_part())) {
        const Descriptor file(open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
        Header header{};
        if (pread(file.get(), &header, sizeof header, 0) != sizeof header || header.magic != format::magic) continue;
        if (!change(header)) continue;
        std::ignore = pwrite(file.get(), reinterpret_cast<char*>(&header) + offset, length, static_cast<off_t>(offset));
    }
}

void record_ending(const std::string& directory, const Outcome& outcome) {
    update_headers(
        directory, offsetof(Header, ending), sizeof(Header::ending) + sizeof(Header::ending_code), [&](Header& header) {
            // This also corrects a process that crashed after it had recorded its exit status.
            const bool signalled = WIFSIGNALED(outcome.status);
            header.ending = signalled ? format::Ending::signalled : format::Ending::exited;
            header.ending_code = signalled ? WTERMSIG(outcome.status) : WEXITSTATUS(outcome.status);
            return header.pid == static_cast<uint32_t>(outcome.pid) && header.process_start == outcome.process_start;
        });
}

/// A job most often fails for reasons of its own, and must not then be kept waiting while its traces are read.
std::vector<std::string> traces_with_verdicts(const std::string& directory) {
    std::vector<std::string> paths = traces_in(directory, own_part());
    std::erase_if(paths, [](const std::string& path) {
        try {
            const Header header = read_header(TraceFile(path));
            const bool succeeded = header.ending == format::Ending::exited && header.ending_code == 0;
            // One that succeeded has no verdict left. It only says which causes have been told, if that is quick.
            const bool is_slow_to_read = header.latest_checkpoint == 0 && header.file_size > short_trace;
            return !header.may_have_verdicts() || (succeeded && is_slow_to_read);
        } catch (const InputError&) {
            return true;
        }
    });
    return paths;
}

}  // namespace

bool left_traces(const std::string& directory) { return !traces_in(directory, own_part()).empty(); }

void record_interrupt(const std::string& directory) {
    update_headers(directory, offsetof(Header, interrupts), sizeof(Header::interrupts),
                   [](Header& header) { return ++header.interrupts != 0; });
}

void explain_run(const Settings& settings, const std::string& directory, const Outcome& outcome) {
    record_ending(directory, outcome);
    if (outcome.status == 0) return;
    const Log log(settings, outcome.pid);
    const std::string kept = keep_traces(settings, log, directory, own_part());
    if (settings.log == LogLevel::off) return;
    const std::vector<std::string> paths = traces_with_verdicts(directory);
    if (paths.empty()) return;

    std::vector<Trace> traces = load_traces(paths, {}, Start::latest_checkpoint);
    if (add_afterwords(traces)) {
        traces = load_traces(paths, {}, Start::latest_checkpoint);
        keep_traces(settings, log, directory, own_part());
    }
    const FrameNamer namer = make_namer();
    std::set<std::string> told;
    std::vector<Verdict> verdicts;
    for (const Trace& trace : traces) {
        for (const auto& [cause, times] : trace.state.told) told.insert(cause);
        std::ranges::move(untold(trace.state, namer), std::back_inserter(verdicts));
    }
    std::ranges::stable_sort(verdicts, {}, &Verdict::unix_ns);

    std::vector<std::string> lines;
    for (const Verdict& verdict : verdicts) {
        // The user who ends a job while a create is under way needs no telling why it never returned.
        const bool only_interrupted = outcome.interrupted && verdict.failure == SIZE_MAX && verdict.cause == "unknown";
        if (!only_interrupted && told.insert(verdict.cause).second)
            std::ranges::move(lines_of(verdict), std::back_inserter(lines));
    }
    if (lines.empty()) return;
    lines.push_back("details: cuguard report " + shell_quoted(kept));
    log.write(LogLevel::warn, lines);
}

}  // namespace cuguard
