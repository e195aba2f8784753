// Our exports change what the loader does with a module's references. A weak one, by which a program tests whether
// CUDA is there, binds to our export where it would have been null. That must be undone before the module's
// constructors run, and dlopen gives us no such moment, since it is left by a jump.
//
// The C library's start files do. They give each module an _init, which runs before its constructors and calls
// __gmon_start__ if anything defines that. By then the loader has relocated all that the dlopen brought in, and this
// thread holds the loader's lock. So it is also the time for whatever a hook would otherwise need the loader for.
// A module without those start files is seen to when the thread next uses the loader.
#include "shim/interpose/arrivals.hpp"

#include "shim/interpose/list_use.hpp"
#include "shim/interpose/listener.hpp"
#include "shim/interpose/loads.hpp"
#include "shim/interpose/references.hpp"
#include "shim/interpose/scope.hpp"

namespace cuguard::shim {
namespace {

/// The value of modules_added() when they were last seen to.
constinit std::atomic<uint64_t> modules_received = 0;

/// How many modules the loader has ever added to its list.
uint64_t modules_added() {
    uint64_t added = 0;
    const auto read = [](dl_phdr_info* first, size_t /*size*/, void* into) {
        *static_cast<uint64_t*>(into) = first->dlpi_adds;
        return 1;
    };
    iterate_modules(read, &added);
    return added;
}

/// The loader adds modules at the end of its list.
Modules added_since(uint64_t count, Modules modules) {
    return modules.last(std::min<uint64_t>(modules_added() - count, modules.size()));
}

std::vector<Reference> references_added_since(uint64_t count) {
    std::vector<Reference> references;
    with_modules([&](Modules modules) {
        for (const Module& module : added_since(count, modules)) {
            if (module.leaves_undefined(is_hooked)) std::ranges::move(references_of(module), back_inserter(references));
        }
    });
    return references;
}

/// The loader looks in the global scope, and among the dependencies of the module that was opened.
bool would_be_bound(const Reference& reference, uint64_t received) {
    if (definitions_for(reference).empty()) return false;
    bool is_local = false;
    with_modules([&](Modules modules) {
        is_local = std::ranges::any_of(added_since(received, modules), [&](const Module& root) {
            return find_locally(modules, &root, name_of(reference.entry), reference.wanted_version()) != nullptr;
        });
    });
    return is_local || global_target(reference.entry) != nullptr;
}

void receive(const Reference& reference, uint64_t received) {
    if (reference.is_weak && !would_be_bound(reference, received)) {
        rebind(reference, nullptr);
    } else {
        prepare_to_resolve(reference);
    }
}

}  // namespace

void receive_modules(LoadState state) noexcept {
    if (state == LoadState::relocated) trust_list_lock();
    if (is_list_lock_lost()) return;
    const uint64_t received = modules_received;
    const uint64_t added = modules_added();
    if (added == received) return;

    std::vector<Reference> references;
    with_room([&] { references = references_added_since(received); });
    if (!references.empty()) {
        aside([&] {
            if (state == LoadState::unknown) finish_loads();
            for (const Reference& reference : references) receive(reference, received);
        });
    }
    modules_received = added;
    // At the process's start the settings cannot be read yet, so its first modules are left to our constructor.
    if (state == LoadState::relocated && received > 0) listener::on_arrival(added - received);
}

extern "C" [[gnu::visibility("default")]] void __gmon_start__() noexcept {
    receive_modules(LoadState::relocated);
    // Once constructors run, the dlopen can no longer fail.
    if (!in_own_work) settle_load();
}

}  // namespace cuguard::shim
