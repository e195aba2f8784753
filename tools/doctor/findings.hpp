// What doctor found, as the object that --json prints. docs/doctor.md describes it.
#pragma once

#include "tools/common/json.hpp"
#include "tools/doctor/trial.hpp"

namespace cuguard {

using NamedTrial = std::pair<std::string, Trial>;

struct Examination {
    fact::Environment environment;  ///< as the user has it
    fact::Machine machine;
    fact::Host host;
    fact::Cache cache;
    Trial python;                    ///< the listing of the Python environment, if one was named
    std::vector<NamedTrial> trials;  ///< the machine's own comes first
    bool forced_growth = false;
};

Json findings_json(const Examination& examination);

void print_findings(const Json& findings, const Examination& examination);

}  // namespace cuguard
