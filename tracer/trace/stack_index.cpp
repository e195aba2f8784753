#include "tracer/trace/stack_index.hpp"

#include <ranges>

namespace cuguard {
namespace {

using Kind = StackPiece::Kind;

/// About what an entry in the tree and another in one of the index's tables take.
constexpr uint64_t piece_weight = 80;

uint64_t key_of(uint32_t first, uint32_t second) { return uint64_t{first} << 32 | second; }

}  // namespace

uint32_t StackIndex::add(StackPiece piece, Growth growth) {
    weight_ += piece_weight + 2 * piece.text.size() + sizeof(uint32_t) * piece.numbers.size();
    return growth.tree.add(growth.gained.emplace_back(std::move(piece)));
}

uint32_t StackIndex::intern_text(std::string_view text, Growth growth) {
    if (text.empty()) return 0;
    if (const auto known = texts_.find(text); known != texts_.end()) return known->second;
    const uint32_t number = add({.kind = Kind::text, .text = std::string(text)}, growth);
    texts_.emplace(text, number);
    return number;
}

uint32_t StackIndex::intern_frame(const NativeFrame& frame, Growth growth) {
    uint32_t& number = native_frames_[{frame.module, frame.offset}];
    if (number == 0) number = add({Kind::native_frame, {frame.module, frame.offset}}, growth);
    return number;
}

uint32_t StackIndex::intern_frame(const PythonFrame& frame, Growth growth) {
    const uint32_t file = intern_text(frame.file, growth);
    const uint32_t function = intern_text(frame.function, growth);
    uint32_t& number = python_frames_[{file, function, frame.line}];
    if (number == 0) number = add({Kind::python_frame, {file, function, frame.line}}, growth);
    return number;
}

/// 0 if there is none.
uint32_t StackIndex::child_of(uint32_t node, uint32_t frame, const StackTree& tree) const {
    if (tree.continues_with(node, frame)) return node + 1;
    const auto branch = branches_.find(key_of(node, frame));
    return branch != branches_.end() ? branch->second : 0;
}

/// Returns the node of the innermost of `frames`.
uint32_t StackIndex::intern_path(const auto& frames, Growth growth) {
    std::vector<uint32_t> outermost_first;
    outermost_first.reserve(frames.size());
    for (const auto& frame : frames | std::views::reverse) outermost_first.push_back(intern_frame(frame, growth));

    uint32_t node = 0;
    auto next = outermost_first.begin();
    for (; next != outermost_first.end(); ++next) {
        const uint32_t child = child_of(node, *next, growth.tree);
        if (child == 0) break;
        node = child;
    }
    if (next == outermost_first.end()) return node;

    StackPiece branch{Kind::branch, {node}};
    branch.numbers.insert(branch.numbers.end(), next, outermost_first.end());
    const auto first_node = static_cast<uint32_t>(growth.tree.node_count() + 1);
    const uint32_t innermost = add(std::move(branch), growth);
    branches_[key_of(node, *next)] = first_node;
    return innermost;
}

uint32_t StackIndex::intern(const Stack& stack, StackTree& tree, std::vector<StackPiece>& gained) {
    const Growth growth{tree, gained};
    const uint32_t native = intern_path(stack.native, growth);
    const uint32_t python = intern_path(stack.python, growth);
    const auto known = stacks_.find(key_of(native, python));
    if (known != stacks_.end() && stack.id == 0) return known->second;

    const uint64_t wanted = stack.id != 0 ? stack.id : stacks_.size() + 1;
    const uint32_t id = add({Kind::stack, {wanted, native, python, intern_text(stack.thread_name, growth)}}, growth);
    stacks_[key_of(native, python)] = id;
    return id;
}

}  // namespace cuguard
