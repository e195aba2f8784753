#include "tracer/state/statement.hpp"

#include <span>

#include "tracer/base/text.hpp"
#include "tracer/state/origin.hpp"

namespace cuguard {
namespace {

/// Innermost first.
using Frames = std::span<const PythonFrame>;

/// PyTorch's modules have `forward` and Keras's layers `call`. The rest are the frameworks' ways into those.
bool calls_model(const PythonFrame& frame) {
    if (frame.function == "forward") return true;
    if (is_users_code(frame.file)) return false;
    return is_one_of(frame.function, "_wrapped_call_impl _call_impl __call__ call");
}

/// Moving a model, loading one, and an optimiser's step all make a like tensor for each parameter.
bool goes_through_parameters(const PythonFrame& frame) {
    return std::ranges::any_of(split("/optim /nn/modules/ /keras/ /serialization /checkpoint/ /copy.py", " "),
                               [&](std::string_view part) { return contains(frame.file, part); });
}

/// PyTorch's own wrapper is preferred, since in a `forward` that has a closure, `self` is not a plain argument.
std::optional<uint32_t> layer_frame_in(Frames model) {
    for (const std::string_view names : {"_wrapped_call_impl", "forward call __call__"}) {
        const auto found =
            std::ranges::find_if(model, [&](const PythonFrame& frame) { return is_one_of(frame.function, names); });
        if (found != model.end()) return found - model.begin();
    }
    return std::nullopt;
}

uint64_t digest_of(Frames frames) {
    uint64_t digest = 0;
    for (const PythonFrame& frame : frames) {
        digest = (std::rotl(digest, 23) ^ std::hash<std::string_view>{}(frame.file) ^ frame.line) * 0x9e3779b97f4a7c15;
    }
    return digest;
}

}  // namespace

TensorOrigin tensor_origin_of(const Stack& stack) {
    const Frames all = stack.python;
    size_t in_model = all.size();
    while (in_model > 0 && !calls_model(all[in_model - 1])) --in_model;
    size_t in_framework = in_model;
    while (in_framework < all.size() && !is_users_code(all[in_framework].file)) ++in_framework;

    TensorOrigin origin{.stack = stack.id, .statement = digest_of(all.subspan(in_framework))};
    if (const std::optional<PythonFrame> own = own_python_frame(stack)) origin.line = digest_of({&*own, 1});
    if (in_model > 0) {
        origin.layer_frame = layer_frame_in(all.first(in_model));
        origin.marks_steps = origin.layer_frame.has_value();
    } else {
        origin.marks_steps = std::ranges::none_of(all.first(in_framework), goes_through_parameters);
    }
    return origin;
}

}  // namespace cuguard
