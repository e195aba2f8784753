#include "tracer/state/pools.hpp"

#include "tracer/base/sizes.hpp"
#include "tracer/base/text.hpp"
#include "tracer/state/origin.hpp"

namespace cuguard {
namespace {

struct Range {
    uint64_t begin;
    uint64_t end;
};

std::vector<Range> runs_of_tensors(const std::vector<uint64_t>& layout) {
    std::vector<Range> runs;
    uint64_t address = 0;
    for (size_t at = 0; at + 1 < layout.size(); at += 2) {
        const uint64_t begin = saturating::add(address, layout[at]);
        address = saturating::add(begin, layout[at + 1]);
        runs.push_back({begin, address});
    }
    return runs;
}

/// Goes through the blocks that CUDA has given the process, and measures those that have tensors in them.
class BlockSurvey {
public:
    explicit BlockSurvey(std::vector<Range> runs) : runs_(std::move(runs)) {}

    void add(uint64_t address, uint64_t bytes) {
        const Range block{address, saturating::add(address, bytes)};
        auto run = std::ranges::upper_bound(runs_, block.begin, {}, &Range::end);
        if (run == runs_.end() || run->begin >= block.end) return;

        in_used_blocks = saturating::add(in_used_blocks, bytes);
        uint64_t free_from = block.begin;
        for (; run != runs_.end() && run->begin < block.end; ++run) {
            largest_piece = std::max(largest_piece, saturating::subtract(run->begin, free_from));
            free_from = run->end;
        }
        largest_piece = std::max(largest_piece, saturating::subtract(block.end, free_from));
    }

    uint64_t in_used_blocks = 0;
    uint64_t largest_piece = 0;

private:
    std::vector<Range> runs_;
};

}  // namespace

bool is_stack_of_pool(const State& state, const Stack& stack, PoolKind kind) {
    if (stack.native.empty()) return true;
    if (kind == PoolKind::pytorch) {
        // NCCL and cuDNN also allocate beneath PyTorch, but not through its allocator.
        return std::ranges::any_of(stack.native, [&](const NativeFrame& frame) {
            return file_name(state.module_path(frame.module)).starts_with("libc10_cuda");
        });
    }
    const Framework* framework = framework_of(state, stack);
    return framework != nullptr && framework->name == name_of(kind);
}

uint64_t still_reserved(const State& state, const PoolSummary& pool) {
    uint64_t bytes = 0;
    for (const Site& site : state.ledger.sites) {
        if (site.device != pool.device || site.live.count == 0 || !site.is_programs_own()) continue;
        if (is_stack_of_pool(state, state.stack(site.stack), pool.kind))
            bytes = saturating::add(bytes, site.live.bytes);
    }
    return std::max(std::min(bytes, pool.reserved), pool.allocated);
}

void check(const PoolSummary& pool) {
    const auto is_stray = [&](const TensorSite& site) { return site.statement >= pool.statements.size(); };
    if (pool.device < 0 || pool.device >= Ledger::most_devices || std::ranges::any_of(pool.sites, is_stray)) {
        throw InputError("it is damaged: a pool's record contradicts itself");
    }
}

PoolAtFailure examine(const State& state, const PoolSnapshot& snapshot) {
    check(snapshot.pool);
    PoolAtFailure result{snapshot.pool, snapshot.valid_until, snapshot.refuses, snapshot.surge};
    result.caller = snapshot.caller;
    // A pool that refuses has just given its own figure.
    if (!snapshot.refuses) result.pool.reserved = still_reserved(state, result.pool);

    BlockSurvey survey(runs_of_tensors(snapshot.layout));
    state.ledger.allocations[Ledger::pointers].for_each(
        [&](uint64_t address, const Allocation& block) { survey.add(address, block.bytes); });
    for (const auto& [address, mapping] : state.ledger.mappings) survey.add(address, mapping.bytes);
    result.largest_piece = survey.largest_piece;
    result.in_empty_blocks = saturating::subtract(result.pool.reserved, survey.in_used_blocks);
    return result;
}

}  // namespace cuguard
