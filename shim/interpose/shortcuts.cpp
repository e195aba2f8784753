#include "shim/interpose/shortcuts.hpp"

#include <bitset>

#include "shim/interpose/dependencies.hpp"
#include "shim/interpose/listener.hpp"
#include "shim/interpose/references.hpp"

namespace cuguard::shim {
namespace {

std::bitset<entry_count> entries_with_several_meanings() {
    std::bitset<entry_count> several;
    std::vector<void*> first_meanings(entry_count);
    for (const auto& [slot, choice] : choices()) {
        if (choice.target == nullptr) continue;
        const auto index = static_cast<size_t>(choice.reference.entry);
        if (first_meanings[index] == nullptr) first_meanings[index] = choice.target;
        if (first_meanings[index] != choice.target) several.set(index);
    }
    return several;
}

bool is_defined_before_us(Modules modules, Entry entry) {
    for (const Module& module : modules) {
        if (module.is_cuguard()) break;
        if (module.find(name_of(entry)) != nullptr) return true;
    }
    return false;
}

/// A lazy reference may be bound in the loader's place only if there is no doubt where it would lead. An interposer
/// before us would get the call, and a module that was opened with RTLD_DEEPBIND prefers its local scope.
bool can_bind_early(Modules modules, const Module& referrer, const Choice& choice) {
    const Reference& reference = choice.reference;
    if (!reference.awaits_first_call(referrer) || is_defined_before_us(modules, reference.entry)) return false;
    const void* local = find_locally(modules, referrer, name_of(reference.entry), reference.wanted_version());
    return local == nullptr || local == choice.target;
}

}  // namespace

void make_shortcuts() {
    // The first reading of the settings registers fork handlers, which must not happen under the lock.
    listener::is_disabled();
    with_modules([&](Modules modules) {
        const auto several_meanings = entries_with_several_meanings();
        for (const auto& [slot, choice] : choices()) {
            const Reference& reference = choice.reference;
            const bool export_will_do =
                reference.is_only_called && !several_meanings[static_cast<size_t>(reference.entry)];
            if (export_will_do || choice.target == nullptr) continue;
            const Module* referrer = module_at(modules, slot);
            if (referrer == nullptr) continue;
            if (reference.leads_to_our_export() || can_bind_early(modules, *referrer, choice))
                referrer->redirect(slot, wrap(reference.entry, choice.target));
        }
    });
}

}  // namespace cuguard::shim
