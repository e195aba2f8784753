#include "shim/record/stacks/table.hpp"

#include "tracer/base/units.hpp"

namespace cuguard::shim {
namespace {

// Past either, calls from new stacks are recorded without one, so that memory stays bounded.
constexpr uint32_t most_stacks = 100'000;
constexpr uint64_t most_weight = 48 * MiB;

}  // namespace

std::optional<uint32_t> StackTable::find(uint64_t digest, uint32_t unloads_then) {
    const std::lock_guard lock(mutex_);
    if (by_address_.valid_at == unloads_then) {
        if (const auto known = by_address_.ids.find(digest); known != by_address_.ids.end()) return known->second;
    }
    if (last_id_ >= most_stacks || index_.weight() >= most_weight) return 0;
    return std::nullopt;
}

uint32_t StackTable::module_id(fact::Module module) {
    const auto [entry, added] = modules_.try_emplace(module.path + module.build_id, modules_.size() + 1);
    module.id = entry->second;
    if (added) lane_.append(to_note(module), 0);
    return module.id;
}

/// Pieces are numbered by their order, so one that cannot be written now must still come before the next.
void StackTable::write_pieces() {
    auto next = unwritten_.begin();
    while (next != unwritten_.end() && lane_.append(*next)) ++next;
    unwritten_.erase(unwritten_.begin(), next);
}

uint32_t StackTable::add(uint64_t digest, uint32_t unloads_then, DescribedStack& described) {
    Stack& stack = described.stack;
    if (stack.native.empty() && stack.python.empty()) return 0;

    const std::lock_guard lock(mutex_);
    std::vector<uint32_t> module_ids{0};
    for (const fact::Module& module : described.modules) module_ids.push_back(module_id(module));
    for (NativeFrame& frame : stack.native) frame.module = module_ids[frame.module];

    const uint32_t id = index_.intern(stack, tree_, unwritten_);
    last_id_ = std::max(last_id_, id);
    write_pieces();
    if (std::exchange(by_address_.valid_at, unloads_then) != unloads_then) by_address_.ids.clear();
    by_address_.remember(digest, id);
    return id;
}

}  // namespace cuguard::shim
