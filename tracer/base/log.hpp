// cuguard's lines on stderr or in the log file.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "tracer/base/settings.hpp"

namespace spdlog {
class logger;
}

namespace cuguard {

/// A write that fails is dropped. It raises no signal in the host, leaves no descriptor open, and needs little stack.
class Log {
public:
    /// `pid` replaces %p in the file's name.
    Log(const Settings& settings, int pid);
    ~Log();

    bool wants(LogLevel level) const { return level <= level_; }
    /// Returns whether the whole line was written. It is not if the level is unwanted, or if there is no stderr.
    bool write(LogLevel level, std::string_view line) const;
    /// The lines stay together, whatever other threads and processes write.
    bool write(LogLevel level, std::span<const std::string> lines) const;

private:
    LogLevel level_;
    std::unique_ptr<spdlog::logger> logger_;
};

}  // namespace cuguard
