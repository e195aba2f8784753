// The parts of --json output that commands share. docs/reports.md describes it.
#pragma once

#include <nlohmann/json.hpp>

#include "tools/common/breakdown.hpp"
#include "tools/common/traces.hpp"

namespace cuguard {

using Json = nlohmann::ordered_json;

/// The object with `schema`, `simulated`, `processes` and `failures`.
Json summary_json(std::span<const Trace> traces, const FrameNamer& namer);

Json failure_json(const State& state, const Verdict& verdict, const FrameNamer& namer);
Json stack_json(const State& state, const Stack& stack, const FrameNamer& namer);
/// With the ten largest call sites.
Json breakdown_json(const State& state, const Breakdown& breakdown, const FrameNamer& namer);

void print_json(const Json& json);

}  // namespace cuguard
