#include "tools/common/unseen_pools.hpp"

#include <fmt/format.h>

#include "tracer/base/text.hpp"
#include "tracer/state/origin.hpp"

namespace cuguard {
namespace {

/// Whether the framework was told to make a plain CUDA call for each tensor.
bool is_set_to_have_no_pool(const fact::Environment& environment, PoolKind kind) {
    if (kind == PoolKind::tensorflow)
        return is_one_of(environment.value("TF_GPU_ALLOCATOR"), "cuda_malloc memory_guard");
    if (kind == PoolKind::jax) return lowercase(environment.value("XLA_PYTHON_CLIENT_ALLOCATOR")) == "platform";
    return environment.is_set("PYTORCH_NO_CUDA_MEMORY_CACHING");
}

bool is_block_of_pool(const State& state, const Site& site, PoolKind kind) {
    // A stream-ordered back end makes a CUDA call for each tensor, so nothing is hidden.
    if (!site.is_programs_own() || state.ledger.gpu_or_blank(site.device).uses_pools) return false;
    const Stack stack = state.stack(site.stack);
    const Framework* framework = framework_of(state, stack);
    return framework != nullptr && framework->name == name_of(kind) && is_stack_of_pool(state, stack, kind);
}

/// Far quicker than going through the stacks. Without native stacks there are no modules to go by.
bool may_use(const State& state, PoolKind kind) {
    const Framework* wanted = &framework_named(name_of(kind));
    const auto is_its_own = [&](const auto& entry) { return framework_of(entry.second.path) == wanted; };
    return state.modules.empty() || std::ranges::any_of(state.modules, is_its_own);
}

bool had_pool(const State& state, PoolKind kind) {
    if (!may_use(state, kind) || is_set_to_have_no_pool(state.process.environment, kind)) return false;
    return std::ranges::any_of(state.ledger.sites,
                               [&](const Site& site) { return is_block_of_pool(state, site, kind); });
}

std::string reason(const Process& process, PoolKind kind, bool is_whole_trace) {
    if (process.header.version == 1) return ", because the trace has format 1, which records no tensors";
    if (process.about.tensors == "off") return ", because the job ran with `--tensors off`";
    if (process.about.tensors.empty() || !is_whole_trace) return {};
    return fmt::format(", because cuguard does not recognise this release of {} or its allocator", name_of(kind));
}

}  // namespace

std::vector<std::string> unseen_pools(const State& state, bool is_whole_trace) {
    const std::vector<PoolSummary> seen = state.pools();
    std::vector<std::string> sentences;
    for (const PoolKind kind : {PoolKind::pytorch, PoolKind::tensorflow, PoolKind::jax}) {
        if (std::ranges::count(seen, kind, &PoolSummary::kind) > 0 || !had_pool(state, kind)) continue;
        sentences.push_back(fmt::format("{}'s pool was not seen{}. Its call sites only show what made it grow.",
                                        name_of(kind), reason(state.process, kind, is_whole_trace)));
    }
    return sentences;
}

}  // namespace cuguard
