#include "shim/prevention/reserve.hpp"

#include <fmt/format.h>

#include "shim/interpose/module.hpp"
#include "shim/session.hpp"
#include "tracer/calls/frameworks.hpp"

namespace cuguard::shim {
namespace {

/// Such a framework gets its room by --retry, and may well compare the free figure with the total.
bool can_empty_its_cache(const void* caller) {
    static constinit thread_local std::pair<const void*, bool> last __attribute__((tls_model("initial-exec"))){};
    if (last.first == caller) return last.second;
    bool can = false;
    with_modules([&](Modules modules) {
        const Module* module = module_at(modules, caller);
        const Framework* framework = module != nullptr ? framework_of(module->name()) : nullptr;
        if (framework == nullptr || framework->empty_cache_symbol.empty()) return;
        can = std::ranges::any_of(modules,
                                  [&](const Module& m) { return m.find(framework->empty_cache_symbol) != nullptr; });
    });
    last = {caller, can};
    return can;
}

}  // namespace

void Reserve::count_handle(const Call& call) {
    const Effect effect = call.info().effect;
    if (call.status != 0 || call.depth != 0 || (effect != Effect::create && effect != Effect::destroy)) return;
    const std::lock_guard lock(mutex_);
    const std::pair key(call.info().api, call[Role::object]);
    if (const auto old = handles_.extract(key)) taken_[old.mapped().first] -= old.mapped().second;
    if (effect == Effect::destroy) return;
    handles_[key] = {call.device(), call.memory.cost()};
    taken_[call.device()] += call.memory.cost();
}

uint64_t Reserve::taken_by_handles(int device) {
    const std::lock_guard lock(mutex_);
    return taken_[device];
}

bool Reserve::is_news(int device, uint64_t hidden) {
    const std::lock_guard lock(mutex_);
    const auto [entry, added] = announced_.try_emplace(device, hidden);
    return added || std::exchange(entry->second, hidden) != hidden;
}

void lower_query(Recorder& recorder, Invocation& invocation) {
    Session& session = recorder.session;
    const Settings& settings = session.settings;
    if (!settings.reserve && !settings.limit) return;
    Call& call = invocation.call;
    const int device = call.device();
    const uint64_t card = invocation.total != nullptr ? call[Role::total] : recorder.device(device).total;
    uint64_t free = call[Role::free];
    uint64_t total = card;

    uint64_t reserve = 0;
    if (settings.reserve && invocation.free != nullptr &&
        (settings.retry.count() == 0 || !can_empty_its_cache(invocation.caller))) {
        reserve = settings.reserve->of(card);
        reserve -= std::min(reserve, session.reserve.taken_by_handles(device));
        free -= std::min(free, reserve);
    }
    if (settings.limit) {
        total = std::min(card, settings.limit->of(card));
        free = std::min(free, total - std::min(total, session.limit.used(device)));
    }
    if (free == call[Role::free] && total == card) return;

    call.memory = {.total = card, .free_after = invocation.free != nullptr ? call[Role::free] : Memory::unknown};
    if (invocation.free != nullptr) call.values[call.info().index(Role::free)] = *invocation.free = free;
    if (invocation.total != nullptr) call.values[call.info().index(Role::total)] = *invocation.total = total;
    if (invocation.free == nullptr || !session.reserve.is_news(device, reserve)) return;
    recorder.intervene(reserve > 0 ? "reserve" : "limit-query",
                       fmt::format("reported {} free of {} on GPU {}, where {} of {} is", format_size(free),
                                   format_size(total), device, format_size(call.memory.free_after), format_size(card)));
}

}  // namespace cuguard::shim
