// cuguard's lines on stderr or in the log file.
#pragma once

#include <memory>

#include "tracer/base/settings.hpp"

namespace spdlog {
class logger;
}

namespace cuguard {

/// Set at start-up if descriptor 2 was not open.
inline constinit bool stderr_was_closed = false;

/// A write that fails is dropped. It raises no signal in the host and leaves no descriptor open.
class Log {
public:
    /// `pid` replaces %p in the file's name.
    Log(const Settings& settings, int pid);
    ~Log();

    bool wants(LogLevel level) const { return level <= level_; }
    void write(LogLevel level, std::string_view line) const;
    /// The lines stay together, whatever other threads and processes write.
    void write(LogLevel level, std::span<const std::string> lines) const;

private:
    LogLevel level_;
    std::unique_ptr<spdlog::logger> logger_;
};

}  // namespace cuguard
