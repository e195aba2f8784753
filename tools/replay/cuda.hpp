// The GPU libraries as a replay calls them: any row of the call table, from its recorded fields.
#pragma once

#include "tracer/trace/events.hpp"

namespace cuguard::replaying {

/// A library's function. The names of the libraries are fixed here and never come from a trace. Throws InputError.
void* find_function(Api api, const char* name);

/// Calls a function of the driver that is not in the table.
template <class... Arguments>
int driver_call(const char* name, Arguments... arguments) {
    return reinterpret_cast<int (*)(Arguments...)>(find_function(Api::driver, name))(arguments...);
}

/// Makes the call, and fills in its status and outputs. An opaque argument points to zeroes, and its count is 0.
void invoke(Call& call);

/// Sets a field, if the call has it.
inline void set(Call& call, Role role, uint64_t value) {
    if (call.info().has(role)) call.values[call.info().index(role)] = value;
}

}  // namespace cuguard::replaying
