#include "tracer/trace/stack_tree.hpp"

#include <algorithm>

#include "tracer/base/units.hpp"

namespace cuguard {
namespace {

// No writer comes near these. They bound what a damaged trace can cost.
constexpr uint64_t most_stacks = 1 << 20;
constexpr size_t deepest_stack = 1024;

void require(bool condition) {
    if (!condition) throw InputError("it is damaged: a stack refers to something that is not there");
}

/// `number` as a reference to one of `count` things, where 0 means none.
uint32_t reference(uint64_t number, size_t count) {
    require(number <= count);
    return static_cast<uint32_t>(number);
}

}  // namespace

uint32_t StackTree::add(const StackPiece& piece) {
    const std::vector<uint64_t>& numbers = piece.numbers;
    switch (piece.kind) {
        case StackPiece::Kind::text: texts_.push_back(piece.text); return static_cast<uint32_t>(texts_.size());
        case StackPiece::Kind::native_frame:
            require(numbers.size() >= 2);
            frames_.push_back({.file = static_cast<uint32_t>(numbers[0]), .position = numbers[1]});
            return static_cast<uint32_t>(frames_.size());
        case StackPiece::Kind::python_frame:
            require(numbers.size() >= 3);
            frames_.push_back({.is_python = true,
                               .file = reference(numbers[0], texts_.size()),
                               .function = reference(numbers[1], texts_.size()),
                               .position = numbers[2]});
            return static_cast<uint32_t>(frames_.size());
        case StackPiece::Kind::branch: return add_branch(numbers);
        default: return add_stack(numbers);
    }
}

uint32_t StackTree::add_branch(const std::vector<uint64_t>& numbers) {
    require(numbers.size() >= 2);
    branches_.push_back({static_cast<uint32_t>(nodes_.size() + 1), reference(numbers[0], nodes_.size())});
    for (size_t i = 1; i < numbers.size(); ++i) {
        require(numbers[i] != 0);
        nodes_.push_back(reference(numbers[i], frames_.size()));
    }
    return static_cast<uint32_t>(nodes_.size());
}

uint32_t StackTree::add_stack(const std::vector<uint64_t>& numbers) {
    require(numbers.size() >= 4 && numbers[0] != 0);
    const uint32_t id = reference(numbers[0], most_stacks);
    if (id >= stacks_.size()) stacks_.resize(id + 1);
    stacks_[id] = {.native = reference(numbers[1], nodes_.size()),
                   .python = reference(numbers[2], nodes_.size()),
                   .thread_name = reference(numbers[3], texts_.size())};
    return id;
}

const StackTree::Branch& StackTree::branch_of(uint32_t node) const {
    return *std::prev(std::ranges::upper_bound(branches_, node, {}, &Branch::first_node));
}

bool StackTree::continues_with(uint32_t node, uint32_t frame) const {
    const uint32_t next = node + 1;
    return node != 0 && next <= nodes_.size() && nodes_[next - 1] == frame && branch_of(next).first_node != next;
}

std::string_view StackTree::text(uint32_t number) const {
    if (number == 0) return {};
    return texts_[number - 1];
}

void StackTree::append_frames(uint32_t innermost, Stack& into) const {
    size_t depth = 0;
    for (uint32_t node = innermost; node != 0;) {
        const Branch& branch = branch_of(node);
        for (; node >= branch.first_node; --node) {
            if (++depth > deepest_stack) return;
            const Frame& frame = frames_[nodes_[node - 1] - 1];
            if (frame.is_python) {
                into.python.push_back({text(frame.file), text(frame.function), static_cast<uint32_t>(frame.position)});
            } else {
                into.native.push_back({frame.file, frame.position});
            }
        }
        node = branch.parent;
    }
}

Stack StackTree::stack(uint32_t id) const {
    if (id >= stacks_.size()) return {};
    const Tips& tips = stacks_[id];
    Stack stack{.id = id, .thread_name = text(tips.thread_name)};
    append_frames(tips.native, stack);
    append_frames(tips.python, stack);
    return stack;
}

}  // namespace cuguard
