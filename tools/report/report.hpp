// `cuguard report`: explains a trace or a run.
#pragma once

#include <optional>
#include <string>

namespace cuguard {

struct ReportOptions {
    std::string path;
    bool json = false;
    bool all = false;
    std::optional<std::string> html;
};

int report(const ReportOptions& options);

}  // namespace cuguard
