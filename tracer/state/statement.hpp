// Which statement of the user's a tensor was made for.
//
// A leak shows as growth from one step to the next, and a job does not say where its steps begin. Its loops do: a step
// is one run of a statement such as `outputs.append(model(batch))`. The loop over a model's layers must not count, or
// one forward pass through many equal layers would be a leak. So a statement is a Python stack without what lies inside
// the outermost call of a model, and without the framework's own frames at its end.
#pragma once

#include <optional>

#include "tracer/trace/stack_tree.hpp"

namespace cuguard {

/// Where the tensors of one stack come from.
struct TensorOrigin {
    uint32_t stack = 0;
    uint64_t statement = 0;  ///< a digest of the statement's frames
    uint64_t line = 0;       ///< a digest of the line that origin_of() names
    /// Whether it shows that its statement has begun anew, by coming again as that statement's first allocation. It
    /// does not if the framework is going through a model's parameters.
    bool marks_steps = false;
    /// Inside a model, equal layers have equal stacks. Then this frame, counted from the innermost, is a method of the
    /// layer, and its first argument tells one layer from the next.
    std::optional<uint32_t> layer_frame;
};

/// For a stack with Python frames.
TensorOrigin tensor_origin_of(const Stack& stack);

}  // namespace cuguard
