#include "tools/report/flame.hpp"

#include <fmt/format.h>

#include <numeric>
#include <ranges>

#include "tracer/base/text.hpp"

namespace cuguard {
namespace {

class Tree {
public:
    size_t add(size_t parent, const std::string& label, uint64_t bytes, bool own = false) {
        const auto [entry, added] = children_.try_emplace({parent, label}, nodes_.size());
        if (added) nodes_.push_back({parent, printable(label), 0, own});
        nodes_[entry->second].bytes += bytes;
        if (parent == 0) nodes_[0].bytes += bytes;
        return entry->second;
    }

    /// No node outweighs its parent or precedes it, so what remains is still a tree.
    std::vector<FlameNode> heaviest(size_t most) && {
        std::vector<size_t> order(nodes_.size());
        std::iota(order.begin(), order.end(), 0);
        std::ranges::stable_sort(order, std::greater{}, [&](size_t index) { return nodes_[index].bytes; });
        order.resize(std::min(order.size(), most));
        std::vector<size_t> place(nodes_.size());
        std::vector<FlameNode> kept;
        for (const size_t index : order) {
            place[index] = kept.size();
            kept.push_back(std::move(nodes_[index]));
            kept.back().parent = place[kept.back().parent];
        }
        return kept;
    }

private:
    std::vector<FlameNode> nodes_{{.label = "In use"}};
    std::map<std::pair<size_t, std::string>, size_t> children_;
};

/// From the innermost frame out to main or, on another thread, to that thread's name.
std::vector<std::string> native_labels(const State& state, const Stack& stack, const std::string& origin,
                                       const FrameNamer& namer) {
    std::vector<std::string> labels;
    for (const NativeFrame& frame : stack.native) {
        std::string label = describe(state, frame, namer);
        // A stripped library's frames say nothing one by one, so a run of them is drawn as one.
        const std::string_view module = file_name(state.module_path(frame.module));
        if (label != origin && !module.empty() && label == describe(state, frame)) label = module;
        if (labels.empty() || labels.back() != label) labels.push_back(label);
        if (label == "main" || label.starts_with("main (")) return labels;
    }
    if (!stack.thread_name.empty()) labels.push_back(fmt::format("thread {}", stack.thread_name));
    return labels;
}

}  // namespace

std::vector<FlameNode> flame_graph(const State& state, const Breakdown& breakdown, size_t most,
                                   const FrameNamer& namer) {
    Tree tree;
    for (const Share& share : breakdown.shares) {
        const uint64_t bytes = share.tally.bytes;
        if (bytes == 0) continue;
        size_t node = tree.add(0, share.part, bytes);
        if (!share.has_holder()) continue;
        const Stack& stack = state.stack(share.stack);
        for (const PythonFrame& frame : stack.python | std::views::reverse) {
            if (frame.file.starts_with("<frozen ")) continue;
            node = tree.add(node, fmt::format("{} ({})", frame.function, describe(state, frame)), bytes,
                            is_users_code(frame.file));
        }
        // Under Python, native frames are mostly the interpreter's, and would bury the script's.
        if (!stack.python.empty()) continue;
        const std::string origin = origin_of(state, stack, namer);
        for (const std::string& label : native_labels(state, stack, origin, namer) | std::views::reverse)
            node = tree.add(node, label, bytes, label == origin);
    }
    for (const Part& part : breakdown.parts) {
        if (part.kind > Part::Kind::handles && part.bytes > 0) tree.add(0, part.name, part.bytes);
    }
    return std::move(tree).heaviest(most);
}

}  // namespace cuguard
