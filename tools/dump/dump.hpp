// `cuguard dump`: every call of a trace or a run.
#pragma once

#include <string>

namespace cuguard {

struct DumpOptions {
    std::string path;
    std::string format = "text";
};

int dump(const DumpOptions& options);

}  // namespace cuguard
