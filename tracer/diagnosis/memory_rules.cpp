// Who filled the card. Shortage says whether it was full; these rules name the holder, from the most particular kind
// to the most general: leaked handles, one pool, other processes, and last this process's allocations as a whole.
#include "tracer/base/sizes.hpp"
#include "tracer/base/text.hpp"
#include "tracer/diagnosis/shortage.hpp"
#include "tracer/diagnosis/tensor_lines.hpp"
#include "tracer/diagnosis/thresholds.hpp"
#include "tracer/state/statement.hpp"

namespace cuguard {
namespace {

constexpr size_t holders_shown = 3;
constexpr size_t origins_shown = 2;
/// Naming a site takes time, and those after the largest few hundred hold little.
constexpr size_t most_sites_named = 256;

const Site& site_of(const Case& problem, uint32_t index) { return problem.state.ledger.sites[index]; }

/// The framework that made a site's allocations, or null.
const Framework* framework_at(const Case& problem, uint32_t site) {
    const uint32_t stack = site_of(problem, site).stack;
    if (stack != 0) return framework_of(problem.state, problem.state.stack(stack));
    // Without stacks, a framework is named only if no other is loaded.
    const std::vector<fact::Framework>& loaded = problem.evidence().frameworks;
    if (loaded.size() != 1) return nullptr;
    return framework_of(loaded.front().path);
}

bool fix_is_on(const Case& problem) { return problem.state.process.about.fix; }

/// The framework's pool as it stood at the failure, or null if that was not seen. With no framework, the largest.
const PoolAtFailure* pool_of(const Case& problem, const Framework* framework) {
    const PoolAtFailure* largest = nullptr;
    for (const PoolAtFailure& then : problem.failure.pools) {
        if (framework != nullptr && name_of(then.pool.kind) != framework->name) continue;
        if (largest == nullptr || then.pool.reserved > largest->pool.reserved) largest = &then;
    }
    return largest;
}

/// The holdings that pass `wanted`, largest first.
std::vector<Holding> largest(const Case& problem, bool (*wanted)(const Site&)) {
    std::vector<Holding> holdings = problem.failure.holdings;
    std::erase_if(holdings, [&](const Holding& holding) { return !wanted(site_of(problem, holding.site)); });
    std::ranges::stable_sort(holdings, std::greater{}, [](const Holding& holding) { return holding.tally.bytes; });
    return holdings;
}

// ---- pool-preallocation

/// Whether a block was taken ahead of need. `framework` made it, and may be null.
bool is_preallocated(const Case& problem, const Shortage& card, const Block& block, const Framework* framework) {
    const bool is_most_of_card = block.bytes > threshold::pool_share_of_card.of(card.total);
    if (framework == nullptr) return is_most_of_card;

    // A caching allocator's run of chunks, or a pool that grew, holds what the program really asked for.
    const bool is_one_allocation = block.object != 0;
    if (!framework->preallocates()) return is_most_of_card && is_one_allocation;
    if (framework->grows_with(problem.environment().value(framework->variable))) return false;

    const uint64_t left_by_others = saturating::add(card.ours, card.free.value_or(0));
    const bool took_what_was_left =
        block.bytes >= threshold::least_pool && block.bytes > threshold::pool_share_of_room.of(left_by_others);
    return is_most_of_card || took_what_was_left;
}

Finding& advise_growth(const Case& problem, const Framework& framework, Finding& finding) {
    const std::string setting = fmt::format("export {}={}", framework.variable, framework.growth_value());
    if (fix_is_on(problem)) {
        finding.advise("{}, or give a larger --reserve", setting);
    } else {
        finding.advise("rerun with `cuguard run --fix`, or {}", setting);
    }

    const std::string_view value = problem.environment().value(framework.variable);
    if (value.empty()) {
        return finding.advise("in a script, set it in os.environ: a Python variable of that name does nothing");
    }
    if (framework.honours(value)) return finding.saw("{} is '{}', which asks for that.", framework.variable, value);
    return finding.saw("{} is '{}', which {} does not take for '{}'.", framework.variable, value, framework.name,
                       framework.growth_value());
}

// ---- other-process

void list_holders(const Case& problem, const std::vector<fact::Holder>& holders, Finding& finding) {
    for (const fact::Holder& holder : holders | std::views::take(holders_shown)) {
        finding.saw("{}.", Neighbours::describe(holder));
    }
    if (holders.size() > holders_shown) finding.saw("{} more hold less.", holders.size() - holders_shown);
    if (!holders.empty()) return;

    std::string_view why = problem.nvml().error;
    if (why.empty()) why = "NVML names no process that can be seen from here";
    finding.saw("Who holds it is unknown: {}.", why).advise("run nvidia-smi on the host to find the holder");
}

void advise_on_holder(const fact::Holder& holder, Finding& finding) {
    if (holder.state == fact::Holder::State::stopped) {
        finding.advise("resume it with `fg` or `kill -CONT {0}`, or end it with `kill -KILL {0}`", holder.pid);
    } else if (holder.state == fact::Holder::State::zombie) {
        finding.advise("end its parent, pid {}, so that its memory is released", holder.parent.value_or(0));
    } else if (holder.role == fact::Holder::Role::same_job) {
        finding.advise("give each worker its own GPU, or a share of this one with `cuguard run --fix` or --limit");
    }
}

// ---- card-filled

uint64_t count_allocations(const Case& problem, const std::vector<Holding>& holdings) {
    uint64_t count = 0;
    for (const Holding& holding : holdings) {
        if (!site_of(problem, holding.site).handles) count += holding.tally.count;
    }
    return count;
}

struct Origin {
    std::string place;  ///< "train.py:41", or empty
    uint64_t bytes = 0;
};

/// Largest first. One line of the user's reaches the allocator by many stacks, which are summed here.
std::vector<Origin> by_origin(const Case& problem, const std::vector<Holding>& holdings) {
    std::vector<Origin> origins;
    for (const Holding& holding : holdings | std::views::take(most_sites_named)) {
        const std::string place = problem.origin(site_of(problem, holding.site).stack);
        auto origin = std::ranges::find(origins, place, &Origin::place);
        if (origin == origins.end()) origin = origins.insert(origin, {place});
        origin->bytes = saturating::add(origin->bytes, holding.tally.bytes);
    }
    std::ranges::stable_sort(origins, std::greater{}, &Origin::bytes);
    return origins;
}

void say_where_it_went(const Case& problem, const Shortage& card, const std::vector<Holding>& holdings,
                       Finding& finding) {
    const uint64_t notable = threshold::worth_mentioning.of(card.ours);
    if (card.unlisted > notable && problem.failure.gpu.uses_pools) {
        finding.saw("About {} of it is in no live allocation: a stream-ordered pool keeps what is freed.",
                    format_size(card.unlisted));
    } else if (card.unlisted > notable) {
        finding.saw("About {} of it is in no live allocation that cuguard saw.", format_size(card.unlisted));
    }
    const std::vector<Origin> origins = by_origin(problem, holdings);
    for (const auto& [place, bytes] : origins | std::views::take(origins_shown)) {
        if (!place.empty() && bytes >= notable) finding.saw("{} of it was taken at {}.", format_size(bytes), place);
    }
}

/// The framework whose cache is the largest holding, if emptying it could have made room. A framework does that by
/// itself before it gives up on an allocation, but not for a handle.
const Framework* framework_with_cache(const Case& problem, const std::vector<Holding>& holdings) {
    if (!problem.failure.is_create() || holdings.empty()) return nullptr;
    const Framework* framework = framework_at(problem, holdings.front().site);
    if (framework == nullptr || framework->empty_cache_hint.empty()) return nullptr;
    return framework;
}

/// The pool that holds most of this process's memory, if there is one and it was seen.
const PoolAtFailure* dominant_pool(const Case& problem, const Shortage& card) {
    const PoolAtFailure* then = problem.refusing_pool();
    if (then == nullptr || then->pool.reserved <= threshold::dominant_share.of(card.ours))
        then = pool_of(problem, nullptr);
    if (then == nullptr || then->pool.reserved <= threshold::dominant_share.of(card.ours)) return nullptr;
    return then;
}

/// In a model's layers, or in a graph that TensorFlow or JAX runs.
bool is_inside_model(const Stack& stack) {
    const auto runs_graph = [](const PythonFrame& frame) {
        return is_one_of(frame.function, "quick_execute _call_tf_sessionrun cache_miss");
    };
    return stack.python.empty() || tensor_origin_of(stack).layer_frame || std::ranges::any_of(stack.python, runs_graph);
}

/// What a statement lets go of between its steps, such as activations, depends on the batch. Weights and the like do
/// not. In the very first step the two cannot be told apart, except that activations are made inside a model.
bool is_mostly_one_steps_own(const Case& problem, const PoolAtFailure& then, const Shortage& card) {
    uint64_t own = then.refused ? card.request : 0;
    for (const TensorSite& site : then.pool.sites) {
        const Trend& trend = then.pool.statements[site.statement].trend;
        const bool is_let_go =
            trend.steps > 1 && trend.top.bytes < then.pool.statements[site.statement].held_lately / 2;
        if (is_let_go || is_inside_model(problem.state.stack(site.stack))) {
            own = saturating::add(own, site.live.bytes);
        }
    }
    return own >= threshold::filling_share.of(then.pool.allocated);
}

Finding filled_with_tensors(const Case& problem, const PoolAtFailure& then, const Shortage& card) {
    Finding finding{.likely = !card.proven};
    finding.saw("{}", describe_pool(then.pool, card));
    say_lines(problem, then.pool, finding);
    if (!then.refused) finding.saw("{}", card.summary(problem));

    // With a reserve, such a pool would have stopped sooner.
    if (then.pool.kind == PoolKind::tensorflow && problem.fix_is_worth_trying())
        finding.advise("rerun with `cuguard run --fix`");
    if (is_mostly_one_steps_own(problem, then, card)) return finding.advise("use a smaller batch or model");
    return finding.advise("keep less on the GPU at those lines, or use a smaller model or a lower precision");
}

}  // namespace

Conclusion handle_leak(const Case& problem) {
    const Shortage card(problem);
    const std::vector<Holding> holdings = largest(problem, [](const Site& site) { return site.handles; });
    if (!card.is_short || holdings.empty()) return {};
    const Site& site = site_of(problem, holdings.front().site);
    const Tally& leaked = holdings.front().tally;

    // A handle for each thread is normal. A leak is many more than that, or enough to outweigh everything else.
    const bool dominates = leaked.bytes > card.others && leaked.bytes > threshold::dominant_share.of(card.ours);
    const uint64_t too_many = dominates ? threshold::dominant_leak_handles : threshold::lesser_leak_handles;
    if (leaked.count < too_many) return {};
    // Without so small a leak, the card would have been about as full.
    if (leaked.bytes < card.free.value_or(0)) return {};

    const std::string_view library = display_name(site.owner);
    return Finding{.likely = !dominates}
        .saw("{} {} handles were created and never destroyed{}. They hold {} of this {} card.", leaked.count, library,
             problem.at(site.stack), format_size(leaked.bytes), format_size(card.total))
        .saw("{}", card.summary(problem))
        .advise("create one {} handle there and reuse it, or destroy each one", library);
}

Conclusion pool_preallocation(const Case& problem) {
    const Shortage card(problem);
    const Block& pool = problem.failure.gpu.largest;
    if (!card.is_short || pool.bytes == 0) return {};
    const Framework* framework = framework_at(problem, pool.site);
    if (!is_preallocated(problem, card, pool, framework)) return {};
    // A pool is not in its own way, and PyTorch's blocks are only as large as its tensors have been.
    const PoolAtFailure* inside = pool_of(problem, framework);
    if (inside != nullptr && inside->pool.reserved >= pool.bytes) {
        if (inside->refused || inside->pool.kind == PoolKind::pytorch) return {};
    }

    const std::string_view taker = framework != nullptr ? framework->name : "This process";
    const std::string_view shape = pool.object != 0 ? "one allocation" : "one run of chunks";
    Finding finding{.likely = !card.proven};
    finding.saw("{} took {} of this {} card in {}{}.", taker, format_size(pool.bytes), format_size(card.total), shape,
                problem.at(site_of(problem, pool.site).stack));
    finding.saw("{}", card.summary(problem));

    if (framework != nullptr && framework->preallocates()) return advise_growth(problem, *framework, finding);
    if (problem.fix_is_worth_trying())
        return finding.advise("rerun with `cuguard run --fix`, or make that allocation smaller");
    return finding.advise("make that allocation smaller");
}

Conclusion other_process(const Case& problem) {
    const Shortage card(problem);
    if (!card.is_short) return {};
    // With no figures, this process had not even a context, so whatever filled the card is someone else's.
    if (card.free && card.others <= card.ours) return {};

    const bool nvml_explains_it = card.neighbours.bytes && *card.neighbours.bytes >= card.others;
    const bool surely_others = nvml_explains_it || card.others >= threshold::surely_others_share.of(card.total);
    Finding finding{.likely = !card.proven || !surely_others};
    finding.saw("{}", card.summary(problem));
    if (card.free && !nvml_explains_it) {
        finding.saw("{} of this {} card is in use, and this process's allocations and handles are only {} of it.",
                    format_size(card.used()), format_size(card.total), format_size(card.ours));
    }
    const std::vector<fact::Holder>& holders = card.neighbours.holders;
    list_holders(problem, holders, finding);
    if (!holders.empty()) advise_on_holder(holders.front(), finding);
    return finding.advise(
        "end the holder, choose another GPU with CUDA_VISIBLE_DEVICES, or wait with `cuguard run --retry 5min`");
}

Conclusion card_filled(const Case& problem) {
    const Shortage card(problem);
    if (!card.is_short || card.ours == 0) return {};
    if (const PoolAtFailure* then = dominant_pool(problem, card)) return filled_with_tensors(problem, *then, card);
    // What neither this process nor another is known to hold explains nothing.
    if (saturating::add(card.ours, card.request) < threshold::filling_share.of(card.total)) return {};

    const std::vector<Holding> holdings =
        largest(problem, [](const Site& site) { return site.handles || site.is_programs_own(); });
    const bool pool_size_is_a_guess = card.unlisted > 0 && !card.neighbours.own_bytes;
    Finding finding{.likely = !card.proven || pool_size_is_a_guess};
    finding.saw("This process holds {} of this {} card, in {}.", format_size(card.ours), format_size(card.total),
                counted(count_allocations(problem, holdings), "allocation"));
    say_where_it_went(problem, card, holdings, finding);
    finding.saw("{}", card.summary(problem));

    std::string alternative;
    if (const Framework* framework = framework_with_cache(problem, holdings)) {
        finding.saw("Much of it may be idle blocks in {}'s cache.", framework->name);
        alternative = fmt::format(", or call {} first", framework->empty_cache_hint);
    }
    if (problem.fix_is_worth_trying()) finding.advise("rerun with `cuguard run --fix`{}", alternative);
    return finding.advise("use a smaller batch or model");
}

}  // namespace cuguard
