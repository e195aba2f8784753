// Causes that show only inside a framework's pool. They rest on Failure::pools, so none holds where no pool was seen.
#include "tracer/base/sizes.hpp"
#include "tracer/base/text.hpp"
#include "tracer/diagnosis/growth.hpp"
#include "tracer/diagnosis/shortage.hpp"
#include "tracer/diagnosis/tensor_lines.hpp"
#include "tracer/diagnosis/thresholds.hpp"

namespace cuguard {
namespace {

using saturating::add;
using saturating::subtract;

// ---- Fragmentation

/// PyTorch gives its empty blocks back before it refuses, so any that are left are another's, such as a CUDA graph's.
uint64_t idle_in_pieces(const PoolAtFailure& then) {
    if (then.pool.kind == PoolKind::pytorch) return subtract(then.pool.idle(), then.in_empty_blocks);
    return then.pool.idle();
}

bool pieces_would_have_held(const PoolAtFailure& then, const Shortage& card) {
    // Only PyTorch's pool can join the card's free memory to its own.
    const uint64_t from_card = then.pool.kind == PoolKind::pytorch ? card.free.value_or(0) : 0;
    const uint64_t pieces = idle_in_pieces(then);
    return then.largest_piece < card.request && add(pieces, from_card) >= card.request &&
           pieces >= threshold::fragmented_share.of(then.pool.reserved);
}

/// Empty if it is in force already.
std::string switch_against_fragmentation(const Case& problem, PoolKind kind) {
    const fact::Environment& set = problem.environment();
    if (kind == PoolKind::tensorflow) return "export TF_GPU_ALLOCATOR=cuda_malloc_async";
    if (kind == PoolKind::jax) return "export XLA_PYTHON_CLIENT_ALLOCATOR=cuda_async";

    // PyTorch reads the older name first, and a setting that is there must be kept.
    const bool uses_new_name = set.is_set("PYTORCH_ALLOC_CONF") && !set.is_set("PYTORCH_CUDA_ALLOC_CONF");
    const std::string_view variable = uses_new_name ? "PYTORCH_ALLOC_CONF" : "PYTORCH_CUDA_ALLOC_CONF";
    std::string value(set.value(variable));
    std::erase(value, ' ');
    if (contains(value, "expandable_segments:True")) return {};
    if (value.empty()) return fmt::format("export {}=expandable_segments:True", variable);
    return fmt::format("set expandable_segments:True in {}", variable);
}

// ---- A cap

uint64_t tensorflows_margin(const Case& problem, const Shortage& card) {
    const auto chosen = parse_integer<uint32_t>(problem.environment().value("TF_DEVICE_MIN_SYS_MEMORY_IN_MB"));
    if (chosen) return *chosen * MiB;
    return std::max(threshold::tensorflow_margin(problem.device().capability),
                    threshold::older_tensorflow_margin.of(card.total));
}

bool card_would_have_held(const Case& problem, const PoolAtFailure& then, const Shortage& card) {
    const bool cuda_refused = problem.failure.inner.status != 0;
    if (cuda_refused || !card.free) return false;
    // Under these settings cuguard itself has kept the pool smaller.
    const fact::Process& about = problem.state.process.about;
    if (then.pool.kind == PoolKind::tensorflow && !(about.reserve.empty() && about.limit.empty())) return false;
    const uint64_t margin = then.pool.kind == PoolKind::tensorflow ? tensorflows_margin(problem, card) : 0;
    return add(card.request, margin) <= *card.free;
}

std::string way_to_raise_cap(const Case& problem, PoolKind kind) {
    if (kind == PoolKind::pytorch)
        return "raise the fraction in torch.cuda.set_per_process_memory_fraction, or drop it";
    if (kind == PoolKind::tensorflow)
        return "raise the device's memory_limit or per_process_gpu_memory_fraction, or drop it";
    for (const std::string_view variable : {"XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"}) {
        const std::string_view value = problem.environment().value(variable);
        if (!value.empty()) return fmt::format("raise {}, which is {}", variable, value);
    }
    return "export XLA_PYTHON_CLIENT_MEM_FRACTION=.95, where JAX's default is .75";
}

// ---- A leak

bool explains_shortage(const Growth& growth, const PoolAtFailure& then, const Shortage& card) {
    const uint64_t room_without_it = add(growth.bytes, then.pool.idle(), card.free.value_or(0));
    const bool is_sizeable = growth.bytes >= threshold::leak_share.of(std::max(then.pool.allocated, card.others));
    return is_sizeable && room_without_it >= card.request && then.surge <= growth.bytes;
}

/// "one more at each step", or "and grows by 16 MiB at each step".
std::string pace_of(const Growth& growth, const TensorLine& line, bool is_only_line) {
    const uint64_t each = line.tally.bytes / std::max<uint64_t>(line.tally.count, 1);
    if (is_only_line && growth.tensors == growth.steps && growth.per_step() == each) return "one more at each step";
    return fmt::format("{} more at each step{}", format_size(growth.per_step()),
                       is_only_line ? "" : " with the lines below");
}

void advise_on_leak(const Growth& growth, PoolKind kind, Finding& finding) {
    if (growth.tensors == 0) {
        finding.advise("a tensor gets larger at each step: collect its pieces on the CPU, and join them at the end");
        return;
    }
    finding.advise(
        "something keeps each step's tensors, such as a list of outputs or of models: move them to the CPU, or keep "
        "fewer");
    if (kind == PoolKind::pytorch && growth.tensors > growth.steps) {
        finding.advise(
            "a kept loss or output keeps its whole graph: use .item() or .detach(), and torch.no_grad() to evaluate");
    }
}

Finding describe_leak(const Case& problem, const Growth& growth, const PoolAtFailure& then, const Shortage& card) {
    Finding finding{.likely = !card.proven};
    const std::vector<TensorLine> lines = notable_lines(problem, growth.sites);
    for (const TensorLine& line : lines) {
        const bool is_first = &line == lines.data();
        say_line(problem, line, is_first ? ", " + pace_of(growth, line, lines.size() == 1) : "", finding);
    }
    finding.saw("{}", describe_pool(then.pool, card));
    advise_on_leak(growth, then.pool.kind, finding);
    if (!then.refused) return finding;

    const std::string cure =
        pieces_would_have_held(then, card) ? switch_against_fragmentation(problem, then.pool.kind) : "";
    if (!cure.empty()) finding.advise("the pool's idle pieces would have held this request: {}", cure);
    if (card_would_have_held(problem, then, card)) {
        finding.advise("the card had room for this request: {}", way_to_raise_cap(problem, then.pool.kind));
    }
    return finding;
}

// ---- An idle cache

/// Whether the failed call was the pool's own, which gives its idle blocks back by itself.
bool is_pools_own_call(const Case& problem, const PoolAtFailure& then) {
    if (then.refused) return true;
    const Stack stack = problem.state.stack(problem.call().stack);
    if (!problem.is_allocation()) return false;
    // Without native frames it cannot be told, but then the refusal that follows has absorbed the call.
    return !stack.native.empty() && is_stack_of_pool(problem.state, stack, then.pool.kind);
}

/// What the failed call may have needed.
uint64_t need_of(const Case& problem, const Shortage& card) {
    if (problem.is_allocation()) return card.request;
    return std::max(card.request, threshold::later_handle_need);
}

}  // namespace

Conclusion tensor_leak(const Case& problem) {
    const Shortage card(problem);
    if (!card.is_short) return {};
    for (const PoolAtFailure& then : problem.failure.pools) {
        // What is inside a pool that is sized in advance takes no room from anything outside it.
        if (!then.refused && then.pool.kind != PoolKind::pytorch) continue;
        const std::optional<Growth> growth = growth_in(then.pool, threshold::rises_of_leak);
        if (growth && explains_shortage(*growth, then, card)) return describe_leak(problem, *growth, then, card);
    }
    return {};
}

Conclusion fragmentation(const Case& problem) {
    const PoolAtFailure* then = problem.refusing_pool();
    const Shortage card(problem);
    if (then == nullptr || !pieces_would_have_held(*then, card)) return {};

    Finding finding;
    finding.saw("{} of {}'s {} pool is idle, but in pieces between tensors. The largest is {}.",
                format_size(idle_in_pieces(*then)), name_of(then->pool.kind), format_size(then->pool.reserved),
                format_size(then->largest_piece));
    say_lines(problem, then->pool, finding);
    const std::string cure = switch_against_fragmentation(problem, then->pool.kind);
    if (cure.empty()) {
        finding.advise("make long-lived tensors before short-lived ones, and keep shapes the same from step to step");
    } else {
        finding.advise("{}", cure);
    }
    if (card_would_have_held(problem, *then, card)) finding.advise("or {}", way_to_raise_cap(problem, then->pool.kind));
    return finding;
}

Conclusion pool_capped(const Case& problem) {
    const PoolAtFailure* then = problem.refusing_pool();
    const Shortage card(problem);
    if (then == nullptr || !card_would_have_held(problem, *then, card)) return {};

    // TensorFlow sizes its pool from what was free when it started, and a neighbour may have left since.
    Finding finding{.likely = then->pool.kind == PoolKind::tensorflow};
    finding.saw("{}'s pool stopped at {}, while {} of this {} card was free.", name_of(then->pool.kind),
                format_size(then->pool.reserved), format_size(card.free.value_or(0)), format_size(card.total));
    say_lines(problem, then->pool, finding);
    return finding.advise("{}", way_to_raise_cap(problem, then->pool.kind));
}

Conclusion idle_cache(const Case& problem) {
    const Shortage card(problem);
    if (!card.is_short) return {};
    for (const PoolAtFailure& then : problem.failure.pools) {
        const Framework& framework = framework_named(name_of(then.pool.kind));
        if (framework.empty_cache_hint.empty() || is_pools_own_call(problem, then)) continue;
        const uint64_t need = need_of(problem, card);
        if (then.in_empty_blocks < need / 2 || add(then.in_empty_blocks, card.free.value_or(0)) < need) continue;

        Finding finding{.likely = !card.proven};
        finding.saw("{} keeps {} of this {} card in idle blocks, beside {} of tensors.", framework.name,
                    format_size(then.in_empty_blocks), format_size(card.total), format_size(then.pool.allocated));
        finding.saw("{}", card.summary(problem));
        const std::string by_hand = fmt::format("call {} before that line", framework.empty_cache_hint);
        if (problem.fix_is_worth_trying()) return finding.advise("rerun with `cuguard run --fix`, or {}", by_hand);
        return finding.advise("{}", by_hand);
    }
    return {};
}

}  // namespace cuguard
