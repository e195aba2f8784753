// The hooks on dlsym and its relatives. A name that is not ours goes to the real function by a jump, so that
// RTLD_NEXT and RTLD_DEFAULT keep their meaning. For one of ours, the real function is asked first.
#include <fmt/format.h>

#include "shim/interpose/loader.hpp"
#include "shim/interpose/loads.hpp"
#include "shim/interpose/module.hpp"
#include "shim/interpose/scope.hpp"
#include "shim/thread.hpp"

namespace cuguard::shim {
namespace {

bool is_hooked(const char* name) {
    return name != nullptr && ((name[0] == 'c' && name[1] == 'u') || (name[0] == 'n' && name[1] == 'c')) &&
           find_entry(name);
}

/// Whether the caller comes before cuguard in the search order, so that its "next" may be our export.
bool precedes_us(const void* caller) noexcept {
    bool precedes = false;
    quietly([&] {
        with_modules([&](Modules modules) {
            const Module* module = module_at(modules, caller);
            precedes =
                module != nullptr && module < std::to_address(std::ranges::find_if(modules, &Module::is_cuguard));
        });
    });
    return precedes;
}

/// What the lookup would have found had it not met our export, with the loader's own words if that is nothing.
void* past_our_export(Entry entry, void* handle, const void* caller) noexcept {
    void* target = nullptr;
    quietly([&] {
        target = default_target(entry, handle == RTLD_DEFAULT ? caller : nullptr);
        if (target != nullptr) return;
        std::string asker = program_invocation_name;
        with_modules([&](Modules modules) {
            const Module* module = handle == RTLD_DEFAULT || handle == RTLD_NEXT ? module_at(modules, caller) : nullptr;
            if (module != nullptr && !module->name().empty()) asker = module->name();
        });
        hold_error(fmt::format("{}: undefined symbol: {}", asker, name_of(entry)).c_str());
    });
    return target;
}

void* hooked_dlsym(void* handle, const char* name) noexcept {
    const Entry entry = *find_entry(name);
    // Asked from here, "next" means after cuguard, which is where a caller before us would have gone on to.
    void* found = handle == RTLD_NEXT ? export_of(entry) : next_loader().sym(handle, name);
    if (found == export_of(entry)) {
        if (handle == RTLD_NEXT) system_loader().error();
        found = past_our_export(entry, handle, __builtin_return_address(0));
    }
    return wrap(entry, found);
}

/// Our exports have no version, so dlvsym never finds them.
void* hooked_dlvsym(void* handle, const char* name, const char* version) noexcept {
    return wrap(*find_entry(name), next_loader().vsym(handle, name, version));
}

/// Whether dlvsym(RTLD_DEFAULT) finds the same from here as from the caller, whose own scope comes after the global.
bool is_global(const char* name) noexcept {
    bool global = false;
    quietly([&] { global = default_target(*find_entry(name), nullptr) != nullptr; });
    return global;
}

}  // namespace

extern "C" {

Route cuguard_route_dlsym(void* handle, const char* name, Entry /*entry*/, const void* caller) noexcept {
    before_loader_call();
    // An interposer after us that asks for the next definition is inside a call that we have seen already.
    if (!is_hooked(name) || (handle == RTLD_NEXT && !precedes_us(caller)))
        return {reinterpret_cast<void*>(next_loader().sym)};
    return {reinterpret_cast<void*>(hooked_dlsym)};
}

Route cuguard_route_dlvsym(void* handle, const char* name, Entry /*entry*/, const void* caller) noexcept {
    before_loader_call();
    const bool same_from_here =
        is_hooked(name) && (handle == RTLD_NEXT ? precedes_us(caller) : handle != RTLD_DEFAULT || is_global(name));
    return {same_from_here ? reinterpret_cast<void*>(hooked_dlvsym) : reinterpret_cast<void*>(next_loader().vsym)};
}

/// Programs find a library's path from the address of one of its functions.
[[gnu::visibility("default")]] int dladdr(const void* address, Dl_info* info) noexcept {
    const auto entry = exported_entry(address);
    const void* real = entry ? linked_target(*entry, __builtin_return_address(0)) : unwrap(address);
    return next_loader().addr(real != nullptr ? real : address, info);
}

}  // extern "C"
}  // namespace cuguard::shim
