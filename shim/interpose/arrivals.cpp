// Our exports change what the loader does with a module's references. A weak one, by which a program tests whether
// CUDA is there, binds to our export where it would have been null. That must be undone before the module's
// constructors run, and dlopen gives us no such moment, since it is left by a jump.
//
// The C library's start files do. They give each module an _init, which runs before its constructors and calls
// __gmon_start__ if anything defines that. By then the loader has relocated all that the dlopen brought in, and this
// thread holds the loader's lock. So it is also the time for whatever a hook would otherwise need the loader for.
// A module without those start files is seen to when the thread next uses the loader.
#include "shim/interpose/arrivals.hpp"

#include <unistd.h>

#include "shim/interpose/list_use.hpp"
#include "shim/interpose/listener.hpp"
#include "shim/interpose/loads.hpp"
#include "shim/interpose/references.hpp"
#include "shim/interpose/shortcuts.hpp"
#include "tracer/base/text.hpp"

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

/// The loader adds modules at the end of its list. Its count includes those that have gone again, as after a failed
/// dlopen, so some of these may be older.
Modules added_since(uint64_t count, Modules modules) {
    return modules.last(std::min<uint64_t>(modules_added() - count, modules.size()));
}

/// Whether it defines or uses one. Most do not, and reading a large library's references takes long.
bool knows_a_hooked_name(const Module& module) {
    // Every process has these, and most never use CUDA.
    constexpr std::string_view of_system = "libc.so.6 libdl.so.2 libpthread.so.0 ld-linux-x86-64.so.2 linux-vdso.so.1";
    if (module.is_cuguard() || is_one_of(module.soname(), of_system)) return false;
    for (size_t index = 0; index < entry_count; ++index) {
        if (module.find(name_of(static_cast<Entry>(index))) != nullptr) return true;
    }
    return module.leaves_undefined(is_hooked);
}

/// What was bound once stays bound, whatever the module's scope has become since.
bool was_received(const Reference& reference) {
    const auto found = choices().find(reference.slot);
    return found != choices().end() && found->second.reference.entry == reference.entry;
}

/// Nothing if none of the modules knows a hooked name.
std::optional<std::vector<Reference>> references_added_since(uint64_t count) {
    std::optional<std::vector<Reference>> references;
    with_modules([&](Modules modules) {
        for (const Module& module : added_since(count, modules)) {
            if (!knows_a_hooked_name(module)) continue;
            if (!references) references.emplace();
            std::ranges::move(references_of(module), back_inserter(*references));
        }
        if (!references) return;
        forget_unloaded_choices(modules);
        std::erase_if(*references, was_received);
    });
    return references;
}

void receive(const Reference& reference) {
    void* target = choose(reference);
    if (reference.is_weak && target == nullptr) {
        rebind(reference, nullptr);
    } else {
        record_choice(reference, target);
    }
}

/// Returns whether choices() may have changed.
bool receive_references(uint64_t received, LoadState state) {
    std::optional<std::vector<Reference>> references;
    with_room([&] { references = references_added_since(received); });
    if (!references || (references->empty() && !has_choices)) return false;
    aside([&] {
        if (state == LoadState::unknown) finish_loads();
        complete_choices();
        for (const Reference& reference : *references) receive(reference);
    });
    return true;
}

/// A library that does not link libc may start before it, and until then there is no environment to read settings from.
void make_shortcuts_when_possible(bool choices_changed) {
    static constinit std::atomic<bool> are_owed = false;
    static constinit std::atomic<bool> libc_has_started = false;
    if (choices_changed) are_owed = true;
    if (environ != nullptr) libc_has_started = true;
    if (libc_has_started && are_owed.exchange(false)) aside(make_shortcuts);
}

}  // namespace

void receive_modules(LoadState state) noexcept {
    if (state == LoadState::relocated) trust_list_lock();
    if (is_list_lock_lost()) return;
    const uint64_t received = modules_received;
    const uint64_t added = modules_added();
    const bool choices_changed = added != received && receive_references(received, state);
    make_shortcuts_when_possible(choices_changed);
    if (added == received) return;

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
