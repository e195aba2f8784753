// The report as text, and the progress bar that precedes it.
#pragma once

#include <chrono>

#include "tools/report/overview.hpp"

namespace cuguard {

/// About one screen, unless `all`.
void print_report(const Overview& overview, bool all, const FrameNamer& namer);

/// Appears on stderr if that is a terminal and the reading takes long enough to wait for, and vanishes afterwards.
class Progress {
public:
    explicit Progress(const std::vector<std::string>& paths);
    Progress(const Progress&) = delete;
    ~Progress();

    OnRead on_read();

private:
    uint64_t total_ = 0;
    uint64_t done_ = 0;
    bool shown_ = false;
    std::chrono::steady_clock::time_point due_;
};

}  // namespace cuguard
