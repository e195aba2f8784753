#include "tracer/state/origin.hpp"

#include <fmt/format.h>

#include <ranges>
#include <span>

#include "tracer/base/text.hpp"
#include "tracer/calls/libraries.hpp"
#include "tracer/state/python_files.hpp"

namespace cuguard {
namespace {

bool is_system_module(std::string_view path) {
    const std::string_view name = file_name(path);
    const auto starts = [&](std::string_view prefix) { return name.starts_with(prefix); };
    return path.empty() || gpu_library(path) ||
           std::ranges::any_of(split("libc. libc- libpthread libstdc++ libffi ld- libcuguard", " "), starts);
}

/// `python -c` runs its argument as <string>, which is also the name of whatever is given to exec().
bool is_run_from_command_line(const Stack& stack) {
    if (stack.python.empty() || stack.python.back().file != "<string>") return false;
    // That is how multiprocessing starts its workers, too.
    return std::ranges::find(stack.python, "spawn_main", &PythonFrame::function) == stack.python.end();
}

/// `%%time` compiles the rest of its cell under a name of its own, and counts lines from the one after itself. This
/// gives the line of the cell for the first of `frames`, if that is the top level of such code.
std::optional<PythonFrame> line_in_timed_cell(std::span<const PythonFrame> frames) {
    const PythonFrame& timed = frames.front();
    if (!timed.file.starts_with("<timed ") || timed.function != "<module>") return std::nullopt;
    const auto cell = std::ranges::find_if(frames, is_users_code, &PythonFrame::file);
    if (cell == frames.end() || std::prev(cell)->function != "run_cell_magic") return std::nullopt;
    return PythonFrame{cell->file, cell->function, timed.line + 1};
}

std::optional<PythonFrame> innermost_of_users(const Stack& stack, bool may_be_installed) {
    const bool string_is_script = is_run_from_command_line(stack);
    for (std::span frames = stack.python; !frames.empty(); frames = frames.subspan(1)) {
        const PythonFrame& frame = frames.front();
        const Author author = author_of(frame.file);
        if (author == Author::user) return frame;
        if (author == Author::library && may_be_installed) return frame;
        if (string_is_script && frame.file == "<string>") return frame;
        if (const auto in_cell = line_in_timed_cell(frames)) return in_cell;
    }
    return std::nullopt;
}

/// For a stack with nothing of the user's, as in a data loader's worker: where it enters the framework, and not the
/// code that started the thread.
std::optional<PythonFrame> nearest_to_users(const Stack& stack) {
    for (const PythonFrame& frame : stack.python | std::views::reverse) {
        if (author_of(frame.file) == Author::framework) return frame;
    }
    for (const PythonFrame& frame : stack.python) {
        if (!frame.file.starts_with("<frozen ")) return frame;
    }
    return std::nullopt;
}

}  // namespace

const Framework* framework_of(const State& state, const Stack& stack) {
    for (const NativeFrame& frame : stack.native) {
        if (const Framework* framework = framework_of(state.module_path(frame.module))) return framework;
    }
    for (const PythonFrame& frame : stack.python) {
        if (const Framework* framework = framework_of(frame.file)) return framework;
    }
    return nullptr;
}

bool is_users_code(std::string_view file) {
    const Author author = author_of(file);
    return author == Author::user || author == Author::library;
}

std::optional<PythonFrame> own_python_frame(const Stack& stack) {
    if (const auto frame = innermost_of_users(stack, true)) return frame;
    return nearest_to_users(stack);
}

std::optional<PythonFrame> script_frame(const Stack& stack) { return innermost_of_users(stack, false); }

std::string describe(const State& state, const PythonFrame& frame) {
    std::optional<uint32_t> cell = cell_number_in_name(frame.file);
    if (const auto known = state.cells.find(frame.file); known != state.cells.end()) cell = known->second;
    if (cell) return fmt::format("cell {}, line {}", *cell, frame.line);
    if (is_kernel_cell(frame.file)) return fmt::format("a cell, line {}", frame.line);
    return fmt::format("{}:{}", file_name(frame.file), frame.line);
}

std::string describe(const State& state, const NativeFrame& frame, const FrameNamer& namer) {
    const auto module = state.modules.find(frame.module);
    if (module == state.modules.end()) return fmt::format("{:#x}", frame.offset);
    const std::string name = namer ? namer(module->second, frame.offset) : "";
    return name.empty() ? fmt::format("{}+{:#x}", file_name(module->second.path), frame.offset) : name;
}

std::string origin_of(const State& state, const Stack& stack, const FrameNamer& namer) {
    if (const auto frame = own_python_frame(stack)) return describe(state, *frame);
    const NativeFrame* in_framework = nullptr;
    for (const NativeFrame& frame : stack.native) {
        const std::string_view path = state.module_path(frame.module);
        if (is_system_module(path)) continue;
        if (framework_of(path) == nullptr) {
            // In C++, cudaMalloc and its kin are templates that are compiled into the program.
            std::string name = describe(state, frame, namer);
            if (!name.starts_with("cudaError cuda")) return name;
        } else if (in_framework == nullptr) {
            in_framework = &frame;
        }
    }
    if (in_framework == nullptr) return {};
    // One of a framework's worker threads.
    const std::string frame = describe(state, *in_framework, namer);
    return stack.thread_name.empty() ? frame : fmt::format("{} on thread {}", frame, stack.thread_name);
}

std::string script_origin_of(const State& state, const Stack& stack) {
    const std::optional<PythonFrame> frame = script_frame(stack);
    if (!frame || frame == own_python_frame(stack)) return {};
    return describe(state, *frame);
}

}  // namespace cuguard
