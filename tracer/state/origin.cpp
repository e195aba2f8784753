#include "tracer/state/origin.hpp"

#include <fmt/format.h>

#include "tracer/base/text.hpp"
#include "tracer/calls/libraries.hpp"

namespace cuguard {
namespace {

constexpr std::string_view framework_packages =
    "torch functorch tensorflow tensorflow_core keras tf_keras jax jaxlib jax_plugins cupy cupyx cupy_backends";

/// "torch" for ".../site-packages/torch/nn/init.py".
std::optional<std::string_view> installed_package(std::string_view file) {
    constexpr std::string_view mark = "-packages/";
    const size_t found = file.rfind(mark);
    if (found == file.npos) return std::nullopt;
    const std::string_view rest = file.substr(found + mark.size());
    return rest.substr(0, rest.find('/'));
}

bool is_system_module(std::string_view path) {
    const std::string_view name = file_name(path);
    const auto starts = [&](std::string_view prefix) { return name.starts_with(prefix); };
    return path.empty() || gpu_library(path) ||
           std::ranges::any_of(split("libc. libc- libpthread libstdc++ libffi ld- libcuguard", " "), starts);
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
    if (file.starts_with("<frozen ") || file_name(file).starts_with("__autograph_generated")) return false;
    const std::optional<std::string_view> package = installed_package(file);
    if (package) return !is_one_of(*package, framework_packages);
    return !contains(file, "/lib/python3") && !contains(file, "/lib64/python3");
}

std::optional<PythonFrame> own_python_frame(const Stack& stack) {
    const auto own = std::ranges::find_if(stack.python, is_users_code, &PythonFrame::file);
    if (own != stack.python.end()) return *own;
    if (stack.python.empty()) return std::nullopt;
    return stack.python.back();
}

std::string describe(const State& state, const NativeFrame& frame, const FrameNamer& namer) {
    const auto module = state.modules.find(frame.module);
    if (module == state.modules.end()) return fmt::format("{:#x}", frame.offset);
    const std::string name = namer ? namer(module->second, frame.offset) : "";
    return name.empty() ? fmt::format("{}+{:#x}", file_name(module->second.path), frame.offset) : name;
}

std::string origin_of(const State& state, const Stack& stack, const FrameNamer& namer) {
    if (const auto frame = own_python_frame(stack)) return fmt::format("{}:{}", file_name(frame->file), frame->line);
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

}  // namespace cuguard
