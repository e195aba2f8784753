#include "shim/interpose/keeping.hpp"

#include <set>

#include "shim/interpose/dependencies.hpp"
#include "shim/interpose/loader.hpp"
#include "shim/interpose/references.hpp"

namespace cuguard::shim {
namespace {

/// The lock of with_modules guards this.
struct Books {
    std::set<std::pair<uintptr_t, const void*>> lookups;  ///< where the asking module begins, and what it was given
    std::multimap<uintptr_t, void*> handles;              ///< ours, by where the library begins
};

Books& books() {
    static auto& only = *new Books;
    return only;
}

constinit std::atomic<bool> has_lookups = false;

/// At exit the loader holds every module itself, and opening one whose destructors have run would start it again.
constinit std::atomic<bool> is_exiting = false;
[[gnu::destructor]] void note_exit() { is_exiting = true; }

const Module* module_beginning_at(Modules modules, uintptr_t begin) {
    const auto found = std::ranges::find(modules, begin, &Module::begin);
    return found != modules.end() ? &*found : nullptr;
}

bool is_among(const ModuleList& list, const Module* module) { return std::ranges::count(list, module) > 0; }

/// The modules that are bound to a hooked function of `library`.
std::set<const Module*> users_of(Modules modules, const Module& library) {
    std::set<const Module*> users;
    for (const auto& [slot, choice] : choices()) {
        if (!library.contains(choice.target)) continue;
        const Module* user = module_at(modules, slot);
        if (user != nullptr && !choice.reference.awaits_first_call(*user)) users.insert(user);
    }
    for (const auto& [asker, target] : books().lookups) {
        const Module* user = library.contains(target) ? module_beginning_at(modules, asker) : nullptr;
        if (user != nullptr) users.insert(user);
    }
    return users;
}

/// Whether the user is there only because the library needs it. Keeping either for the other would keep both for ever.
bool leaves_with(const Dependencies& dependencies, const Module& user, const Module& library,
                 const ModuleList& closing) {
    if (!is_among(dependencies.from(library), &user)) return false;
    return std::ranges::all_of(dependencies.leading_to(user),
                               [&](const Module* dependent) { return is_among(closing, dependent); });
}

/// `closing` is the module whose handle is about to be closed, with all that it needs.
bool must_be_kept(Modules modules, const Dependencies& dependencies, const Module& library, const ModuleList& closing) {
    return std::ranges::any_of(users_of(modules, library), [&](const Module* user) {
        const bool links_it = is_among(dependencies.from(*user), &library);
        return !links_it && !leaves_with(dependencies, *user, library, closing);
    });
}

bool may_have_bonds() { return has_choices || has_lookups; }

/// Their names, by where they begin.
std::map<uintptr_t, std::string> libraries_to_keep(const link_map& handle) {
    std::map<uintptr_t, std::string> names;
    with_modules([&](Modules modules) {
        const Module* root = module_at(modules, handle.l_ld);
        const bool is_the_program = root == &modules.front();
        if (root == nullptr || is_the_program) return;
        const Dependencies dependencies(modules);
        const ModuleList closing = dependencies.from(*root);
        for (const Module* library : closing) {
            const bool is_kept = books().handles.contains(library->begin());
            if (!is_kept && must_be_kept(modules, dependencies, *library, closing))
                names.emplace(library->begin(), library->name());
        }
    });
    return names;
}

void forget_unloaded_lookups(Modules modules) {
    std::erase_if(books().lookups, [&](const auto& lookup) {
        return module_beginning_at(modules, lookup.first) == nullptr || module_at(modules, lookup.second) == nullptr;
    });
}

}  // namespace

void note_lookup(const void* caller, const void* target) {
    has_lookups = true;
    with_modules([&](Modules modules) {
        // The loader takes generated code for a part of the program.
        const Module* asker = module_at(modules, caller);
        books().lookups.emplace(asker != nullptr ? asker->begin() : modules.front().begin(), target);
    });
}

void keep_bound_libraries(void* handle) noexcept {
    if (handle == nullptr || is_exiting || !may_have_bonds()) return;
    aside([&] {
        complete_choices();
        for (const auto& library : libraries_to_keep(*static_cast<const link_map*>(handle))) {
            const LoaderUse use;
            void* own = system_loader().open(library.second.c_str(), RTLD_LAZY | RTLD_NOLOAD);
            if (own != nullptr) with_modules([&](Modules /*modules*/) { books().handles.emplace(library.first, own); });
        }
    });
}

void* take_spare_handle() noexcept {
    if (!may_have_bonds()) return nullptr;
    void* spare = nullptr;
    aside([&] {
        with_modules([&](Modules modules) {
            forget_unloaded_choices(modules);
            forget_unloaded_lookups(modules);
            if (books().handles.empty()) return;
            const Dependencies dependencies(modules);
            const auto found = std::ranges::find_if(books().handles, [&](const auto& kept) {
                const Module* library = module_beginning_at(modules, kept.first);
                return library != nullptr &&
                       !must_be_kept(modules, dependencies, *library, dependencies.from(*library));
            });
            if (found != books().handles.end()) spare = books().handles.extract(found).mapped();
        });
    });
    return spare;
}

}  // namespace cuguard::shim
