// `cuguard report`: explains a trace or a run.
#pragma once

#include <string>

namespace cuguard {

struct ReportOptions {
    std::string path;
    bool json = false;
};

int report(const ReportOptions& options);

}  // namespace cuguard
