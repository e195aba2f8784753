#include "shim/interpose/scope.hpp"

#include <map>

#include "shim/interpose/handed_out.hpp"
#include "shim/interpose/listener.hpp"
#include "shim/interpose/loader.hpp"
#include "shim/interpose/module.hpp"
#include "shim/interpose/own_work.hpp"
#include "tracer/base/text.hpp"
#include "tracer/calls/libraries.hpp"
#include "tracer/calls/status.hpp"

namespace cuguard::shim {
namespace {

/// A module's target for one entry. Bindings are never freed, so they are read without a lock.
struct Binding {
    uintptr_t begin;
    uintptr_t end;
    std::atomic<void*> target;
    std::atomic<uint32_t> valid_at;  ///< the value of `unloads`
    Binding* next;
};
constinit std::atomic<Binding*> bindings[entry_count];
constinit std::atomic<void*> hooks[entry_count];
constinit std::atomic<bool> copies_loaded = false;

/// A module's reference to an entry, copied out so that the loader can be asked about it.
struct Reference {
    Entry entry;
    const void* from;
    std::string version;
    void** slot = nullptr;
};

std::vector<Reference> references_of(const Module& module) {
    std::vector<Reference> references;
    for (const Import& import : module.imports(is_hooked)) {
        references.push_back({find_entry(import.name), reinterpret_cast<const void*>(module.begin()),
                              import.version != nullptr ? import.version : "", import.slot});
    }
    return references;
}

/// Searches a module and its dependencies breadth first, as the loader does for one opened with RTLD_LOCAL.
void* find_locally(Modules modules, const Module* root, const char* name, const char* version) {
    std::vector<const Module*> order{root};
    for (size_t i = 0; i < order.size(); ++i) {
        if (void* found = order[i]->is_cuguard() ? nullptr : order[i]->definition(name, version).address) return found;
        for (const std::string_view needed : order[i]->needed()) {
            const auto match = std::ranges::find_if(modules, [&](const Module& module) {
                return module.soname() == needed || module.name() == needed || file_name(module.name()) == needed;
            });
            if (match != modules.end() && std::ranges::count(order, &*match) == 0) order.push_back(&*match);
        }
    }
    return nullptr;
}

/// Chooses among several definitions as the loader did when it bound the reference.
void* choose(const Reference& reference, const char* name, const char* version) {
    const LoaderUse use;
    // Only the loader knows which modules are global. dlvsym passes over definitions that have no version, which a
    // versioned reference does accept, so both are asked.
    void* first = system_loader().sym(RTLD_NEXT, name);
    void* exact = version != nullptr && first != nullptr ? system_loader().vsym(RTLD_NEXT, name, version) : nullptr;
    void* target = nullptr;
    with_modules([&](Modules modules) {
        const Module* provider = module_at(modules, first);
        void* global = provider != nullptr && provider->definition(name, version).address != nullptr ? first : exact;
        const Module* referrer = module_at(modules, reference.from);
        void* local = referrer != nullptr ? find_locally(modules, referrer, name, version) : nullptr;
        // A global library that was loaded afterwards has not taken over what was bound already.
        const bool came_later =
            local != nullptr && module_at(modules, global) > std::max(referrer, module_at(modules, local));
        target = global != nullptr && !came_later ? global : local;
    });
    return target;
}

/// The host may hold a lock that a library's constructor is waiting for, with the loader's lock held. So the loader
/// is asked only if there is a choice.
void* resolve(const Reference& reference) {
    const char* name = name_of(reference.entry);
    const char* version = reference.version.empty() ? nullptr : reference.version.c_str();
    std::vector<void*> definitions;
    with_modules([&](Modules modules) {
        for (const Module& module : modules) {
            void* definition = module.is_cuguard() ? nullptr : module.definition(name, version).address;
            if (definition != nullptr) definitions.push_back(definition);
        }
    });
    void* chosen = definitions.size() > 1 ? choose(reference, name, version) : nullptr;
    // Outside both scopes, it may have been supplied by whoever opened the referrer.
    return chosen != nullptr || definitions.empty() ? chosen : definitions.front();
}

void remember(Entry entry, uintptr_t begin, uintptr_t end, void* target, uint32_t valid_at) {
    std::atomic<Binding*>& head = bindings[static_cast<size_t>(entry)];
    for (Binding* binding = head; binding != nullptr; binding = binding->next) {
        if (binding->begin != begin || binding->end != end) continue;
        binding->target = target;
        binding->valid_at = valid_at;
        return;
    }
    auto* binding = new Binding{begin, end, target, valid_at, head};
    while (!head.compare_exchange_weak(binding->next, binding)) {
    }
}

void* bind(Entry entry, const void* caller) {
    const uint32_t valid_at = unloads;
    Reference reference{entry, caller};
    auto begin = reinterpret_cast<uintptr_t>(caller);
    uintptr_t end = begin + 1;
    bool own_reference = false;
    with_modules([&](Modules modules) {
        const auto take_from = [&](const Module& module, bool only_if_bound) {
            for (const Reference& candidate : references_of(module)) {
                if (candidate.entry != entry || (only_if_bound && *candidate.slot != export_of(entry))) continue;
                reference = candidate;
                return true;
            }
            return false;
        };
        if (const Module* module = module_at(modules, caller)) {
            begin = module->begin();
            end = module->end();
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
        remember(entry, begin, end, target, valid_at);
    }
    return target;
}

int no_target(Target status) { return static_cast<int>(unpack<intptr_t>(status)); }

}  // namespace

void* linked_target(Entry entry, const void* caller) noexcept {
    const uint32_t now = unloads.load(std::memory_order_acquire);
    const auto address = reinterpret_cast<uintptr_t>(caller);
    for (const Binding* binding = bindings[static_cast<size_t>(entry)]; binding != nullptr; binding = binding->next) {
        if (address - binding->begin < binding->end - binding->begin && binding->valid_at == now)
            return binding->target;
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
                if (*reference.slot == export_of(reference.entry)) references.push_back(reference);
            }
        }
    });
    for (const Reference& reference : references) {
        void* target = resolve(reference);
        with_modules([&](Modules modules) {
            const bool still_there =
                module_at(modules, reference.slot) != nullptr && *reference.slot == export_of(reference.entry);
            if (target != nullptr && still_there) redirect({.slot = reference.slot}, wrap(reference.entry, target));
        });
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
