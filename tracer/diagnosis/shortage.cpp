#include "tracer/diagnosis/shortage.hpp"

#include <fmt/ranges.h>

namespace cuguard {
namespace {

/// A little more than the dearest handle that has been reported, at 520 MB.
constexpr uint64_t handle_need = 768 * MiB;
/// A little more than the most that TensorFlow leaves beside its pool.
constexpr uint64_t doubtful_room = 2 * GiB;
/// A context without lazy loading.
constexpr uint64_t large_context = GiB;
/// Not all that is free can be had in one piece.
constexpr uint64_t fragmentation = 64 * MiB;

uint64_t held_by(const fact::Holder& holder) { return holder.bytes.value_or(0); }

}  // namespace

Neighbours::Neighbours(const fact::Nvml& card, std::span<const fact::Holder> listed) {
    bool we_are_listed = false;
    for (const fact::Holder& holder : listed) {
        if (holder.self) {
            we_are_listed = true;
            own_bytes = holder.bytes;
        } else {
            holders.push_back(holder);
        }
    }
    std::ranges::stable_sort(holders, std::greater{}, held_by);

    const bool we_hold_nothing = card.no_context && card.total;
    if (!we_are_listed && !we_hold_nothing) {
        // Pids of another namespace may include our own under another number.
        std::erase_if(holders, [](const fact::Holder& holder) { return !holder.name; });
        return;
    }
    bytes = 0;
    for (const fact::Holder& holder : holders) *bytes += held_by(holder);
}

std::string Neighbours::describe(const fact::Holder& holder) {
    std::vector<std::string_view> about{"not visible from here", holder.user, word(holder.state), word(holder.role)};
    if (holder.name) about.front() = *holder.name;
    if (holder.graphics) about.emplace_back("desktop");
    std::erase(about, "");
    const std::string amount = holder.bytes ? "holds " + format_size(*holder.bytes) : "has the GPU open";
    return fmt::format("pid {} ({}) {}", holder.pid, fmt::join(about, ", "), amount);
}

Shortage::Shortage(const Case& problem) : neighbours(problem.failure.evidence) {
    const Failure& failure = problem.failure;
    const Call& call = failure.call;
    if (failure.kind != Failure::Kind::call || call.device() == no_device) return;

    const fact::Nvml& nvml = problem.nvml();
    total = call.memory.total != 0 ? call.memory.total : nvml.total.value_or(failure.gpu.total);
    if (call.memory.total != 0 && call.memory.free_after != Memory::unknown) {
        free = call.memory.free_after;
    } else if (nvml.free) {
        free = nvml.free;
    }
    const bool has_context = call.place.context != 0;
    const uint64_t context = has_context ? std::min(large_context, total / 4) : 0;
    const uint64_t used = total - std::min(total, free.value_or(total));
    // Managed memory need not be on the card.
    ours = failure.gpu.live_bytes + failure.gpu.hidden_handle_bytes;
    if (free) ours = std::min(ours, used - std::min(used, neighbours.bytes.value_or(0)));
    // A stream-ordered pool keeps what is freed. NVML says how much; failing that, it may be as much as the peak.
    const uint64_t held = neighbours.own_bytes     ? *neighbours.own_bytes - std::min(*neighbours.own_bytes, context)
                          : failure.gpu.uses_pools ? std::min(failure.gpu.peak_bytes, used)
                                                   : 0;
    unlisted = held - std::min(held, ours);
    ours += unlisted;

    const uint64_t accounted = free.value_or(total) + ours + context;
    // NVML misses some holders, such as those in other containers.
    others = std::max(neighbours.bytes.value_or(0), total > accounted ? total - accounted : 0);

    const Call& inner = failure.inner;
    const bool inner_lacked_memory =
        inner.status != 0 && means_out_of_memory(inner.info().api, inner.status) && inner.device() != no_device;
    if (!inner_lacked_memory && !may_mean_out_of_memory(problem.api(), call.status)) return;
    if (call.info().effect == Effect::allocate) {
        request = call.bytes();
    } else if (inner_lacked_memory && inner.info().effect == Effect::allocate) {
        request = inner.bytes();
    }
    const bool said_so = inner_lacked_memory || means_out_of_memory(problem.api(), call.status);

    if (!free) {
        // With no context and no NVML there are no figures, only the driver's word.
        is_short = said_so && !has_context && (call.info().makes_context() || inner.info().makes_context());
    } else if (call.info().effect == Effect::allocate && has_context) {
        proven = is_short = request + fragmentation > *free;
    } else {
        proven = request > *free || (*free < handle_need && *free < total / 2);
        is_short = proven || (*free < doubtful_room && (*free < total / 10 * 3 || inner_lacked_memory));
        proven |= is_short && inner_lacked_memory;
    }
}

std::string Shortage::summary(const Case& problem) const {
    const std::string amount = request != 0 ? format_size(request) : "more";
    std::string text =
        free ? fmt::format("{} was free when {} asked for {}.", format_size(*free), problem.asker(), amount)
             : fmt::format("The driver had no memory for {}.", problem.asker());
    if (neighbours.bytes && *neighbours.bytes > 0)
        text += " Other processes hold " + format_size(*neighbours.bytes) + ".";
    return text;
}

}  // namespace cuguard
