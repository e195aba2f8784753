// Finds a stack's place in a StackTree, and adds whatever of it is new. Whoever only reads a tree needs none of this.
#pragma once

#include <tsl/robin_map.h>

#include <map>
#include <tuple>

#include "tracer/base/scatter.hpp"
#include "tracer/trace/stack_tree.hpp"

namespace cuguard {

/// Every call must be given the same tree, to which nothing else adds.
class StackIndex {
public:
    /// Returns the stack's id: the one that it has already, else `stack.id` if that is set, else the next one.
    /// What the tree gained is appended to `gained`.
    uint32_t intern(const Stack& stack, StackTree& tree, std::vector<StackPiece>& gained);

    /// About how much memory the tree and the index take together.
    uint64_t weight() const { return weight_; }

private:
    struct Growth {
        StackTree& tree;
        std::vector<StackPiece>& gained;
    };

    uint32_t add(StackPiece piece, Growth growth);
    uint32_t intern_text(std::string_view text, Growth growth);
    uint32_t intern_frame(const NativeFrame& frame, Growth growth);
    uint32_t intern_frame(const PythonFrame& frame, Growth growth);
    uint32_t intern_path(const auto& frames, Growth growth);
    uint32_t child_of(uint32_t node, uint32_t frame, const StackTree& tree) const;

    std::map<std::string, uint32_t, std::less<>> texts_;
    std::map<std::pair<uint32_t, uint64_t>, uint32_t> native_frames_;
    std::map<std::tuple<uint32_t, uint32_t, uint32_t>, uint32_t> python_frames_;
    tsl::robin_map<uint64_t, uint32_t, Scatter> branches_;  ///< each one's first node, by its parent and its frame
    tsl::robin_map<uint64_t, uint32_t, Scatter> stacks_;    ///< by their two nodes
    uint64_t weight_ = 0;
};

}  // namespace cuguard
