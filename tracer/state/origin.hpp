// Which framework, and which line of the user's own, a stack belongs to.
#pragma once

#include <functional>

#include "tracer/calls/frameworks.hpp"
#include "tracer/state/state.hpp"

namespace cuguard {

/// Names a native frame. Empty if it cannot.
using FrameNamer = std::function<std::string(const fact::Module& module, uint64_t offset)>;

/// The framework nearest to the call, or null.
const Framework* framework_of(const State& state, const Stack& stack);

/// Whether a Python file is the user's, as opposed to a framework's or the standard library's. A library that is built
/// on a framework counts as the user's, wherever it is installed.
bool is_users_code(std::string_view file);
/// The innermost frame in the user's own Python code or, if there is none, the nearest thing to it. Empty if the stack
/// has no Python frames.
std::optional<PythonFrame> own_python_frame(const Stack& stack);
/// The innermost frame of the user's that is not in an installed package, if there is one.
std::optional<PythonFrame> script_frame(const Stack& stack);

/// "train.py:41", "cell 3, line 2", or "app+0x1a2b" where `namer` has nothing better. Empty if the stack tells nothing.
std::string origin_of(const State& state, const Stack& stack, const FrameNamer& namer = {});
/// The script's own line, where origin_of names a line in an installed package. Otherwise empty.
std::string script_origin_of(const State& state, const Stack& stack);

/// "train.py:41" or "cell 3, line 2".
std::string describe(const State& state, const PythonFrame& frame);
/// "libfoo.so+0x1a2b", or what `namer` makes of it.
std::string describe(const State& state, const NativeFrame& frame, const FrameNamer& namer = {});

}  // namespace cuguard
