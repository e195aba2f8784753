// NVML lists a card's processes by their pids in some namespace, which in a container need not be ours, and it may
// leave some out. So its list is taken whole only if this process is in it, or cannot be in it for lack of a context.
// Otherwise any pid that cannot be seen from here might be this very process under another number.
#include "tracer/diagnosis/neighbours.hpp"

#include <fmt/ranges.h>

#include "tracer/base/sizes.hpp"
#include "tracer/diagnosis/thresholds.hpp"

namespace cuguard {
namespace {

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
        std::erase_if(holders, [](const fact::Holder& holder) { return !holder.name; });
        return;
    }
    bytes = 0;
    for (const fact::Holder& holder : holders) bytes = saturating::add(*bytes, held_by(holder));
}

std::string Neighbours::describe(const fact::Holder& holder) {
    std::vector<std::string_view> about{"not visible from here", holder.user, word(holder.state), word(holder.role)};
    if (holder.name) about.front() = *holder.name;
    if (holder.graphics) about.emplace_back("desktop");
    std::erase(about, "");

    const std::string who = fmt::format("pid {} ({})", holder.pid, fmt::join(about, ", "));
    if (!holder.bytes) return who + " has the GPU open";
    return who + " holds " + format_size(*holder.bytes);
}

std::optional<std::string> why_not_idle(const fact::Nvml& card, std::span<const fact::Holder> listed) {
    if (!card.error.empty()) return fmt::format("that cannot be told ({})", card.error);
    if (!card.total || !card.free) return "that cannot be told (NVML gives no figures)";

    uint64_t unexplained = saturating::subtract(*card.total, *card.free);
    for (const fact::Holder& holder : listed) {
        if (!holder.self && !holder.graphics) return Neighbours::describe(holder);
        unexplained = saturating::subtract(unexplained, held_by(holder));
    }
    if (unexplained <= threshold::idle_use) return std::nullopt;
    return "processes that cannot be seen from here hold " + format_size(unexplained);
}

}  // namespace cuguard
