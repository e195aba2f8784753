// A trial is a child process that tries the GPU under the shim, so that nothing it meets can take doctor down.
#pragma once

#include <csignal>

#include "tools/common/traces.hpp"
#include "tools/doctor/trial_facts.hpp"
#include "tracer/host/machine.hpp"

namespace cuguard {

/// Names the file to which a trial adds its facts as it goes: a line each, with a topic, keys and values between tabs.
constexpr const char* facts_variable = "DOCTOR_FACTS";

/// A create needs only one part of cuDNN. These load the parts that a convolution needs, and compare their versions.
constexpr const char* cudnn_checks[] = {
    "cudnnGraphVersionCheck",    "cudnnOpsVersionCheck",      "cudnnCnnVersionCheck",     "cudnnOpsInferVersionCheck",
    "cudnnOpsTrainVersionCheck", "cudnnCnnInferVersionCheck", "cudnnCnnTrainVersionCheck"};

struct TriedGpu {
    fact::Device device;
    Occupancy occupancy;  ///< from before the trial had a context
};

struct Trial {
    std::vector<Note> facts;
    std::vector<Trace> traces;
    std::string ending;  ///< "exited with status 1", with the last thing that it printed
    bool timed_out = false;

    template <Fact F>
    std::vector<F> all() const {
        std::vector<F> found;
        for (const Note& note : facts) {
            if (std::optional<F> fact = from_note<F>(note)) found.push_back(std::move(*fact));
        }
        return found;
    }
    /// Blank if there is none.
    template <Fact F>
    F first() const {
        return has<F>() ? all<F>().front() : F{};
    }
    template <Fact F>
    bool has() const {
        return !all<F>().empty();
    }

    /// Each GPU that was described, with what NVML then said of it.
    std::vector<TriedGpu> gpus() const;
};

struct Interrupted {
    int signal;
};

/// Runs trials, and removes all that they write when it goes. Meanwhile it holds back the signals that end a process.
class Workshop {
public:
    explicit Workshop(std::chrono::milliseconds time_limit);
    Workshop(const Workshop&) = delete;
    ~Workshop();

    const std::string& directory() const { return directory_; }
    /// Throws InputError if the command cannot be started, and Interrupted.
    Trial run(const std::vector<std::string>& command);

private:
    pid_t start(const std::vector<std::string>& command, const std::string& output) const;
    /// Empty if time ran out.
    std::optional<int> wait_for(pid_t pid, std::chrono::milliseconds limit) const;

    std::chrono::milliseconds time_limit_;
    std::string directory_;
    sigset_t awaited_{};
    sigset_t usual_mask_{};
    int trials_ = 0;
};

/// The body of the machine's own trial. It never returns.
[[noreturn]] void try_machine(bool with_handles);

/// The text of trial.py, the body of a Python environment's trials.
std::string_view python_trial();

}  // namespace cuguard
