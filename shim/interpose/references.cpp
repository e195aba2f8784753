#include "shim/interpose/references.hpp"

#include <map>

#include "shim/interpose/loader.hpp"
#include "tracer/base/text.hpp"

namespace cuguard::shim {
namespace {

/// Chooses among several definitions as the loader did when it bound the reference.
void* choose(const Reference& reference) {
    const char* name = name_of(reference.entry);
    const char* version = reference.wanted_version();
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

/// What choose() said when each module arrived, by the reference's slot. Only for use inside with_modules, whose lock
/// guards it.
std::map<void**, void*>& choices() {
    static auto& made = *new std::map<void**, void*>;
    return made;
}

void* earlier_choice(const Reference& reference) {
    void* choice = nullptr;
    with_modules([&](Modules /*modules*/) {
        if (const auto found = choices().find(reference.slot); found != choices().end()) choice = found->second;
    });
    return choice;
}

/// Outside both scopes, the definition may have been supplied by whoever opened the referrer.
void* choose_among(const std::vector<void*>& definitions, const Reference& reference) {
    void* chosen = choose(reference);
    return chosen != nullptr ? chosen : definitions.front();
}

}  // namespace

std::vector<Reference> references_of(const Module& module) {
    std::vector<Reference> references;
    for (const Import& import : module.imports(is_hooked)) {
        references.push_back({find_entry(import.name), reinterpret_cast<const void*>(module.begin()),
                              import.version != nullptr ? import.version : "", import.slot, import.is_weak});
    }
    return references;
}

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

void prepare_to_resolve(const Reference& reference) {
    const std::vector<void*> definitions = definitions_for(reference);
    if (definitions.empty()) return;
    void* choice = definitions.size() == 1 ? definitions.front() : choose_among(definitions, reference);
    with_modules([&](Modules /*modules*/) { choices()[reference.slot] = choice; });
}

/// The host may hold a lock that a library's constructor is waiting for, with the loader's lock held. So the loader
/// is asked only if there is a choice, and it has not been made already.
void* resolve(const Reference& reference) {
    const std::vector<void*> definitions = definitions_for(reference);
    if (definitions.empty()) return nullptr;
    if (definitions.size() == 1) return definitions.front();
    void* earlier = earlier_choice(reference);
    return std::ranges::count(definitions, earlier) > 0 ? earlier : choose_among(definitions, reference);
}

void rebind(const Reference& reference, void* destination) {
    with_modules([&](Modules modules) {
        const Module* module = module_at(modules, reference.slot);
        if (module != nullptr && reference.leads_to_our_export()) module->redirect(reference.slot, destination);
    });
}

}  // namespace cuguard::shim
