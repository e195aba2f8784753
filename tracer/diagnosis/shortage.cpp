// Whether a failure came from a full card, which is the question that most verdicts turn on.
//
// A status cannot answer it. Libraries report a full card as an internal error or as "not initialised", and the driver
// says "out of memory" when it lacks host memory or address space. So the status only decides whether memory is a
// candidate, and the answer comes from the card's figures. These have three sources, none of them complete:
//
//   - the driver's reading just after the call, which is exact but needs a context;
//   - NVML, which is asked a little later, may be absent, and misses the processes of other containers;
//   - the ledger, which has what this process asked for, but not its context, its code or what a pool keeps.
//
// What is in use is first shared out between this process and the others. Then the request is held against what was
// free. A create does not say how much it wanted, so there the answer is a matter of thresholds.
#include "tracer/diagnosis/shortage.hpp"

#include "tracer/base/sizes.hpp"
#include "tracer/diagnosis/thresholds.hpp"

namespace cuguard {
namespace {

using saturating::add;
using saturating::subtract;

enum class Answer { no, likely, proven };

/// Whether a call that a library made inside the failed one was refused GPU memory.
bool was_refused_inside(const Failure& failure) {
    const Call& inner = failure.inner;
    return means_out_of_memory(inner.info().api, inner.status) && inner.device() != no_device;
}

/// The size of the allocation that failed, whether the program's or one inside its call. 0 if there was none.
uint64_t request_of(const Failure& failure) {
    if (failure.call.info().effect == Effect::allocate) return failure.call.bytes();
    if (was_refused_inside(failure) && failure.inner.info().effect == Effect::allocate) return failure.inner.bytes();
    return 0;
}

/// With no context and no NVML there are no figures, only the driver's word that it had no room for a context.
Answer judge_without_figures(const Case& problem) {
    const Call& call = problem.call();
    const bool said_so = was_refused_inside(problem.failure) || means_out_of_memory(problem.api(), call.status);
    const bool wanted_context = call.info().makes_context() || problem.failure.inner.info().makes_context();
    if (said_so && wanted_context && !problem.has_context()) return Answer::likely;
    return Answer::no;
}

Answer judge_allocation(uint64_t request, uint64_t free) {
    if (add(request, threshold::fragmentation) > free) return Answer::proven;
    return Answer::no;
}

/// For a handle or a context, whose whole need is unknown: `request` is at most one piece of it.
Answer judge_unknown_need(uint64_t request, uint64_t free, uint64_t total, bool refused_inside) {
    if (request > free) return Answer::proven;
    if (free < threshold::first_handle_need && free < threshold::proven_full_share.of(total)) return Answer::proven;
    if (free >= threshold::doubtful_room) return Answer::no;
    if (refused_inside) return Answer::proven;
    if (free < threshold::likely_full_share.of(total)) return Answer::likely;
    return Answer::no;
}

Answer judge(const Case& problem, const Shortage& card) {
    // A pool may have no room although the card has.
    if (problem.failure.kind == Failure::Kind::pool) return Answer::proven;
    if (!card.free) return judge_without_figures(problem);
    if (problem.is_allocation() && problem.has_context()) return judge_allocation(card.request, *card.free);
    return judge_unknown_need(card.request, *card.free, card.total, was_refused_inside(problem.failure));
}

}  // namespace

Shortage::Shortage(const Case& problem) : neighbours(problem.failure.evidence) {
    const Failure& failure = problem.failure;
    if (!problem.returned_error() || failure.call.device() == no_device) return;
    read_card(problem);
    count_ours(failure);
    count_others(failure);

    if (!was_refused_inside(failure) && !may_mean_out_of_memory(problem.api(), failure.call.status)) return;
    request = request_of(failure);
    const Answer answer = judge(problem, *this);
    is_short = answer != Answer::no;
    proven = answer == Answer::proven;
}

void Shortage::read_card(const Case& problem) {
    total = problem.nvml().total.value_or(problem.failure.gpu.total);
    free = problem.nvml().free;

    // The driver's reading is from the very moment, so it is preferred.
    const Memory& reading = problem.call().memory;
    const Gpu& gpu = problem.failure.gpu;
    // A pool's thread may have no context to ask with. Then the last reading, and what was allocated since, must do.
    if (!free && problem.failure.kind == Failure::Kind::pool && gpu.remainder != 0) {
        free = subtract(total, add(gpu.live_bytes, gpu.hidden_handle_bytes, gpu.remainder));
    }
    if (reading.total == 0) return;
    total = reading.total;
    if (reading.free_after != Memory::unknown) free = reading.free_after;
}

uint64_t Shortage::used() const { return subtract(total, free.value_or(total)); }

uint64_t Shortage::context_size(const Failure& failure) const {
    if (failure.call.place.context == 0) return 0;
    return std::min(threshold::large_context, threshold::largest_context_share.of(total));
}

void Shortage::count_ours(const Failure& failure) {
    uint64_t listed = add(failure.gpu.live_bytes, failure.gpu.hidden_handle_bytes);
    // Managed memory need not be on the card, so the ledger may have more than there is.
    if (free) listed = std::min(listed, subtract(used(), neighbours.bytes.value_or(0)));

    // It may also have less, since a stream-ordered pool keeps what is freed. NVML says how much the process holds.
    // Failing that, such a pool may be as large as its peak.
    uint64_t held = 0;
    if (neighbours.own_bytes) {
        held = subtract(*neighbours.own_bytes, context_size(failure));
    } else if (failure.gpu.uses_pools) {
        held = std::min(failure.gpu.peak_bytes, used());
    }
    unlisted = subtract(held, listed);
    ours = listed + unlisted;
}

void Shortage::count_others(const Failure& failure) {
    const uint64_t unexplained = subtract(used(), add(ours, context_size(failure)));
    others = std::max(neighbours.bytes.value_or(0), unexplained);
}

std::string Shortage::summary(const Case& problem) const {
    std::string text;
    if (!free) {
        text = fmt::format("The driver had no memory for {}.", problem.asker());
    } else if (request == 0) {
        text = fmt::format("{} was free when {} asked for more.", format_size(*free), problem.asker());
    } else {
        text =
            fmt::format("{} was free when {} asked for {}.", format_size(*free), problem.asker(), format_size(request));
    }
    if (neighbours.bytes > 0U) text += fmt::format(" Other processes hold {}.", format_size(*neighbours.bytes));
    return text;
}

}  // namespace cuguard
