#include "tracer/calls/table.hpp"

namespace cuguard {

std::optional<CallId> find_call(std::string_view name) {
    const auto* row = std::ranges::find_if(call_table, [&](const CallInfo& each) { return name == each.name; });
    return row != std::end(call_table) ? std::optional(static_cast<CallId>(row - call_table)) : std::nullopt;
}

}  // namespace cuguard
