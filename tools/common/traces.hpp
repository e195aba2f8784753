// Finds and opens the traces that a command was pointed at.
#pragma once

#include "tools/common/pool_history.hpp"
#include "tracer/base/system.hpp"
#include "tracer/diagnosis/verdict.hpp"

namespace cuguard {

/// Told the length of each read.
using OnRead = std::function<void(uint64_t bytes)>;

class TraceFile : public Source {
public:
    /// Throws InputError.
    explicit TraceFile(const std::string& path, OnRead on_read = {});
    size_t read(uint64_t offset, void* into, size_t length) const override;

private:
    Descriptor file_;
    OnRead on_read_;
};

/// The traces that `path` means: a file, a run, or the latest in a directory of runs. An empty path stands for the
/// output directory. Never empty; throws InputError.
std::vector<std::string> find_traces(const std::string& path);

/// A trace, read to its end.
struct Trace {
    std::string path;
    State state;
    bool cut_short = false;
    PoolHistory pool_history{};
};

/// Shown each event just after the state has taken it in.
struct Observer {
    virtual ~Observer() = default;
    /// Comes again if a running process overtook the reader, and everything is read afresh.
    virtual void begin(const State& /*state*/) {}
    virtual void see(const Event& event, const State& state) = 0;
};

/// Throws InputError, with the path in its message.
Trace load_trace(const std::string& path, Observer* observer = nullptr, const OnRead& on_read = {},
                 Start start = Start::oldest);

/// Loads each trace that `path` means, in order of their processes' start. One that cannot be read is named on
/// stderr, unless none can, which throws InputError.
std::vector<Trace> load_traces(const std::string& path);
std::vector<Trace> load_traces(const std::vector<std::string>& paths, const OnRead& on_read,
                               Start start = Start::oldest);

/// Orders the failures of a job by time. A create that never returned, for no known cause, comes after the rest: most
/// often it was waiting for the rank that failed.
std::pair<bool, uint64_t> precedence(const Verdict& verdict);

/// What a reader must know about the trace's completeness, a sentence each.
std::vector<std::string> caveats(const Trace& trace);

/// The same, and which frameworks' pools were not seen.
std::vector<std::string> caveats_of_report(const Trace& trace);

/// "python train.py", printable.
std::string program_of(const Process& process);

}  // namespace cuguard
