#include "shim/interpose/references.hpp"

#include "shim/interpose/dependencies.hpp"
#include "shim/interpose/loader.hpp"

namespace cuguard::shim {
namespace {

/// Every definition that would satisfy the reference, in load order.
std::vector<void*> definitions_for(const Reference& reference) {
    std::vector<void*> definitions;
    with_modules([&](Modules modules) {
        for (const Module& module : modules) {
            void* definition = module.definition(name_of(reference.entry), reference.wanted_version()).address;
            if (definition != nullptr && !module.is_cuguard()) definitions.push_back(definition);
        }
    });
    return definitions;
}

bool is_linked_directly(void* definition, const Reference& reference) {
    bool is_linked = false;
    with_modules([&](Modules modules) {
        const Module* referrer = module_at(modules, reference.from);
        const Module* provider = module_at(modules, definition);
        is_linked = referrer != nullptr && provider != nullptr && links_directly(*referrer, *provider);
    });
    return is_linked;
}

void* local_definition(const Reference& reference) {
    void* local = nullptr;
    with_modules([&](Modules modules) {
        if (const Module* referrer = module_at(modules, reference.from))
            local = find_locally(modules, *referrer, name_of(reference.entry), reference.wanted_version());
    });
    return local;
}

/// Only the loader knows which modules are global. dlvsym passes over definitions that have no version, which a
/// versioned reference does accept, so both are asked.
void* global_definition(const Reference& reference) {
    const char* name = name_of(reference.entry);
    const char* version = reference.wanted_version();
    const LoaderUse use;
    void* first = system_loader().sym(RTLD_NEXT, name);
    if (first == nullptr || version == nullptr) return first;

    bool is_acceptable = false;
    with_modules([&](Modules modules) {
        const Module* provider = module_at(modules, first);
        is_acceptable = provider != nullptr && provider->definition(name, version).address != nullptr;
    });
    return is_acceptable ? first : system_loader().vsym(RTLD_NEXT, name, version);
}

/// A global library that was loaded afterwards has not taken over what was bound already.
bool came_too_late(void* global, void* local, const Reference& reference) {
    bool is_late = false;
    with_modules([&](Modules modules) {
        is_late = module_at(modules, global) > std::max(module_at(modules, reference.from), module_at(modules, local));
    });
    return is_late;
}

void* earlier_choice(const Reference& reference) {
    void* target = nullptr;
    with_modules([&](Modules /*modules*/) {
        if (const auto found = choices().find(reference.slot); found != choices().end()) target = found->second.target;
    });
    return target;
}

}  // namespace

/// Until then the slot leads back into the module, to a stub that calls the loader.
bool Reference::awaits_first_call(const Module& referrer) const {
    const void* own_definition = referrer.definition(name_of(entry), wanted_version()).address;
    return is_only_called && referrer.contains(*slot) && *slot != own_definition;
}

std::vector<Reference> references_of(const Module& module) {
    std::vector<Reference> references;
    for (const Import& import : module.imports(is_hooked)) {
        references.push_back({find_entry(import.name), reinterpret_cast<const void*>(module.begin()),
                              import.version != nullptr ? import.version : "", import.slot, import.is_weak,
                              import.is_only_called});
    }
    return references;
}

void* choose(const Reference& reference) {
    const std::vector<void*> definitions = definitions_for(reference);
    if (definitions.empty()) return nullptr;
    if (definitions.size() == 1 && is_linked_directly(definitions.front(), reference)) return definitions.front();

    void* local = local_definition(reference);
    void* global = global_definition(reference);
    if (global == nullptr) return local;
    if (local != nullptr && came_too_late(global, local, reference)) return local;
    return global;
}

std::map<void**, Choice>& choices() {
    static auto& made = *new std::map<void**, Choice>;
    return made;
}

void record_choice(const Reference& reference, void* target) {
    has_choices = true;
    with_modules([&](Modules /*modules*/) { choices().insert_or_assign(reference.slot, Choice{reference, target}); });
}

void complete_choices() {
    std::vector<Reference> open;
    with_modules([&](Modules /*modules*/) {
        for (const auto& [slot, choice] : choices()) {
            if (choice.target == nullptr) open.push_back(choice.reference);
        }
    });
    for (const Reference& reference : open) {
        if (void* target = choose(reference)) record_choice(reference, target);
    }
}

void forget_unloaded_choices(Modules modules) {
    std::erase_if(choices(), [&](const auto& item) {
        const Module* referrer = module_at(modules, item.first);
        return referrer == nullptr || referrer->begin() != reinterpret_cast<uintptr_t>(item.second.reference.from);
    });
    for (auto& [slot, choice] : choices()) {
        if (module_at(modules, choice.target) == nullptr) choice.target = nullptr;
    }
}

/// The host may hold a lock that a library's constructor is waiting for, with the loader's lock held. So the loader
/// is asked only if there is a choice, and it has not been made already.
void* resolve(const Reference& reference) {
    const std::vector<void*> definitions = definitions_for(reference);
    if (definitions.empty()) return nullptr;
    if (definitions.size() == 1) return definitions.front();
    if (void* earlier = earlier_choice(reference); std::ranges::count(definitions, earlier) > 0) return earlier;
    // Outside the referrer's scope, the definition may have been meant by whoever handed it the pointer.
    void* chosen = choose(reference);
    return chosen != nullptr ? chosen : definitions.front();
}

void rebind(const Reference& reference, void* destination) {
    with_modules([&](Modules modules) {
        const Module* module = module_at(modules, reference.slot);
        if (module != nullptr && reference.leads_to_our_export()) module->redirect(reference.slot, destination);
    });
}

}  // namespace cuguard::shim
