#include "shim/interpose/scope.hpp"

#include <map>

#include "shim/interpose/handed_out.hpp"
#include "shim/interpose/list_use.hpp"
#include "shim/interpose/listener.hpp"
#include "shim/interpose/loader.hpp"
#include "shim/interpose/module.hpp"
#include "shim/interpose/own_work.hpp"
#include "shim/interpose/references.hpp"
#include "tracer/calls/libraries.hpp"
#include "tracer/calls/status.hpp"

namespace cuguard::shim {
namespace {

/// A module's target for one entry. Bindings are never freed, so they are read without a lock.
struct Binding {
    AddressRange callers;
    std::atomic<void*> target;
    std::atomic<uint32_t> valid_at;  ///< the value of `unloads`
    Binding* next;
};
constinit std::atomic<Binding*> bindings[entry_count];
constinit std::atomic<void*> hooks[entry_count];
constinit std::atomic<bool> copies_loaded = false;

void remember(Entry entry, AddressRange callers, void* target, uint32_t valid_at) {
    std::atomic<Binding*>& head = bindings[static_cast<size_t>(entry)];
    for (Binding* binding = head; binding != nullptr; binding = binding->next) {
        if (binding->callers.begin != callers.begin || binding->callers.size != callers.size) continue;
        binding->target = target;
        binding->valid_at = valid_at;
        return;
    }
    auto* binding = new Binding{callers, target, valid_at, head};
    while (!head.compare_exchange_weak(binding->next, binding)) {
    }
}

void* bind(Entry entry, const void* caller) {
    const uint32_t valid_at = unloads;
    Reference reference{entry, caller};
    AddressRange callers{reinterpret_cast<uintptr_t>(caller), 1};
    bool own_reference = false;
    with_modules([&](Modules modules) {
        const auto take_from = [&](const Module& module, bool only_if_bound) {
            for (const Reference& candidate : references_of(module)) {
                if (candidate.entry != entry || (only_if_bound && !candidate.leads_to_our_export())) continue;
                reference = candidate;
                return true;
            }
            return false;
        };
        if (const Module* module = module_at(modules, caller)) {
            callers = module->segment_at(caller);
            own_reference = take_from(*module, false);
        }
        // A tail call or a function pointer: the reference is in a module that has been given our export.
        for (auto module = modules.begin(); !own_reference && module != modules.end() && !take_from(*module, true);)
            ++module;
    });
    void* target = resolve(reference);
    if (target != nullptr) notice_function(entry, target);
    if (copies_loaded && !own_reference && reference.slot != nullptr) {
        separate_copies();
    } else if (target != nullptr) {
        remember(entry, callers, target, valid_at);
    }
    return target;
}

int no_target(Target status) { return static_cast<int>(unpack<intptr_t>(status)); }

}  // namespace

void* linked_target(Entry entry, const void* caller) noexcept {
    const uint32_t now = unloads.load(std::memory_order_acquire);
    for (const Binding* binding = bindings[static_cast<size_t>(entry)]; binding != nullptr; binding = binding->next) {
        if (binding->callers.contains(caller) && binding->valid_at == now) return binding->target;
    }
    const ListUse use;
    if (use.would_wait()) {
        // It is out of date only if the module or its target is the one that is going, and then neither is in use.
        for (const Binding* binding = bindings[static_cast<size_t>(entry)]; binding != nullptr;
             binding = binding->next) {
            if (binding->callers.contains(caller)) return binding->target;
        }
    }
    void* target = nullptr;
    aside([&] { target = bind(entry, caller); });
    return target;
}

void* global_target(Entry entry) {
    const LoaderUse use;
    return system_loader().sym(RTLD_NEXT, name_of(entry));
}

void* local_target(Entry entry, const void* caller, const char* version) {
    void* target = nullptr;
    with_modules([&](Modules modules) {
        if (const Module* root = module_at(modules, caller))
            target = find_locally(modules, root, name_of(entry), version);
    });
    return target;
}

void separate_copies() {
    std::vector<Reference> references;
    with_modules([&](Modules modules) {
        std::vector<std::string_view> stems;
        for (const Module& module : modules) {
            if (const auto library = gpu_library(module.name())) stems.push_back(library->stem);
        }
        std::ranges::sort(stems);
        if (std::ranges::adjacent_find(stems) == stems.end()) return;
        if (!copies_loaded.exchange(true)) ++unloads;

        // Large libraries have many references, so each module is read once. The loader's lock guards this.
        static auto& known = *new std::map<uintptr_t, std::vector<Reference>>;
        static constinit uint32_t known_at = 0;
        if (std::exchange(known_at, unloads) != unloads) known.clear();
        for (const Module& module : modules) {
            const auto [entry, added] = known.try_emplace(module.begin());
            if (added) entry->second = references_of(module);
            for (const Reference& reference : entry->second) {
                if (reference.leads_to_our_export()) references.push_back(reference);
            }
        }
    });
    for (const Reference& reference : references) {
        if (void* target = resolve(reference)) rebind(reference, wrap(reference.entry, target));
    }
}

extern "C" Route cuguard_route_linked(void* /*first*/, void* /*second*/, Entry entry, const void* caller) noexcept {
    void* target = linked_target(entry, caller);
    if (target == nullptr) [[unlikely]] {
        const Api api = is_call(entry) ? info(static_cast<CallId>(entry)).api : Api::driver;
        return {reinterpret_cast<void*>(no_target), reinterpret_cast<void*>(intptr_t{not_initialised_status(api)})};
    }
    std::atomic<void*>& hook = hooks[static_cast<size_t>(entry)];
    if (hook.load(std::memory_order_relaxed) == nullptr) [[unlikely]] {
        if (listener::is_disabled()) return {target};
        hook = hook_of(entry);
    }
    return {hook.load(std::memory_order_relaxed), target};
}

}  // namespace cuguard::shim
