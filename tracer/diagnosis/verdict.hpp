// Why each failure happened. A pure function of the state, so the process and `cuguard report` agree.
#pragma once

#include "tracer/state/origin.hpp"

namespace cuguard {

/// All text is printable().
struct Verdict {
    size_t failure = 0;  ///< its index in State::failures, or SIZE_MAX for a create that never returned
    uint32_t pid = 0;
    std::string call;
    std::string status;
    std::string headline;
    std::string cause;
    bool likely = false;  ///< the evidence points to the cause but does not prove it
    bool recovered = false;
    bool simulated = false;
    uint64_t count = 0;
    uint64_t unix_ns = 0;  ///< of the first instance
    int device = no_device;
    uint32_t stack = 0;
    std::vector<std::string> evidence;
    std::vector<std::string> advice;
};

/// One verdict for each kind of failure, in order of first appearance.
std::vector<Verdict> diagnose(const State& state, const FrameNamer& namer = {});

/// The verdicts worth telling when a job has ended badly: the unrecovered ones, each cause once.
std::vector<Verdict> unrecovered(std::vector<Verdict> verdicts);

/// Of those, the ones that the process has not printed itself.
std::vector<Verdict> untold(const State& state, const FrameNamer& namer = {});

/// What waiting for other processes could win.
struct Prospect {
    uint64_t others = 0;
    std::string holders;  ///< "pid 812 (python, alice) holds 5000 MiB"
};

/// Empty unless more free memory would cure the failure.
std::optional<Prospect> prospect(const State& state, const Failure& failure);

/// As shown in a terminal, without the "cuguard: " before each line.
std::vector<std::string> lines_of(const Verdict& verdict);

/// "exited with status 1", "was killed by SIGABRT", "is still running".
std::string describe_ending(const Process& process);

}  // namespace cuguard
