#include "shim/interpose/scope.hpp"

#include "shim/interpose/dependencies.hpp"
#include "shim/interpose/handed_out.hpp"
#include "shim/interpose/list_use.hpp"
#include "shim/interpose/listener.hpp"
#include "shim/interpose/loader.hpp"
#include "shim/interpose/module.hpp"
#include "shim/interpose/own_work.hpp"
#include "shim/interpose/references.hpp"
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

std::optional<Reference> reference_to_export(const Module& module, Entry entry) {
    for (const Reference& reference : references_of(module)) {
        if (reference.entry == entry && reference.leads_to_our_export()) return reference;
    }
    return std::nullopt;
}

/// The reference that a call of the export came through. After a tail call it is not the caller's own. Then any that
/// leads to the export will do, since those that mean something else have been given shortcuts.
Reference reference_behind(Modules modules, Entry entry, const void* caller) {
    if (const Module* module = module_at(modules, caller)) {
        if (const auto own = reference_to_export(*module, entry)) return *own;
    }
    for (const Module& module : modules) {
        if (const auto other = reference_to_export(module, entry)) return *other;
    }
    return {entry, caller};
}

void* bind(Entry entry, const void* caller) {
    const uint32_t valid_at = unloads;
    Reference reference{entry, caller};
    AddressRange callers{reinterpret_cast<uintptr_t>(caller), 1};
    with_modules([&](Modules modules) {
        if (const Module* module = module_at(modules, caller)) callers = module->segment_at(caller);
        reference = reference_behind(modules, entry, caller);
    });
    void* target = resolve(reference);
    if (target == nullptr) return nullptr;
    notice_function(entry, target);
    remember(entry, callers, target, valid_at);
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
        if (const Module* asker = module_at(modules, caller))
            target = find_locally(modules, *asker, name_of(entry), version);
    });
    return target;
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
