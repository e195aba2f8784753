// The hooks on dlsym and its relatives. A name that is not ours goes to the real function by a jump, so that
// RTLD_NEXT and RTLD_DEFAULT keep their meaning. For one of ours, the real function is asked first.
#include <fmt/format.h>

#include "shim/interpose/keeping.hpp"
#include "shim/interpose/listener.hpp"
#include "shim/interpose/loader.hpp"
#include "shim/interpose/loads.hpp"
#include "shim/interpose/module.hpp"
#include "shim/interpose/next_function.hpp"
#include "shim/interpose/own_work.hpp"
#include "shim/interpose/scope.hpp"

// The linker's names for the start of this library, and for the end of its code.
extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start[], __etext[];

namespace cuguard::shim {
namespace {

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

/// Finishes a lookup that the loader would answer differently for us than for the caller, with the loader's own
/// words if nothing is found.
void* look_up_for(const void* caller, void* handle, Entry entry, const char* version) noexcept {
    void* target = nullptr;
    quietly([&] {
        if (version == nullptr) target = global_target(entry);
        if (target == nullptr && handle == RTLD_DEFAULT) target = local_target(entry, caller, version);
        if (target != nullptr && handle == RTLD_DEFAULT) note_lookup(caller, target);
        if (target != nullptr) return;
        std::string asker = program_invocation_name;
        with_modules([&](Modules modules) {
            const Module* module = handle == RTLD_DEFAULT || handle == RTLD_NEXT ? module_at(modules, caller) : nullptr;
            if (module != nullptr && !module->name().empty()) asker = module->name();
        });
        const std::string which = version != nullptr ? std::string(", version ") + version : "";
        hold_error(fmt::format("{}: undefined symbol: {}{}", asker, name_of(entry), which).c_str());
    });
    return target;
}

void* hooked_dlsym(void* handle, const char* name) noexcept {
    const Entry entry = find_entry(name);
    // Asked from here, "next" means after cuguard, which is where a caller before us would have gone on to.
    void* found = handle == RTLD_NEXT ? export_of(entry) : next_loader().sym(handle, name);
    if (found == export_of(entry)) {
        if (handle == RTLD_NEXT) clear_error();
        found = look_up_for(__builtin_return_address(0), handle, entry, nullptr);
    }
    if (found != nullptr) listener::prepare_for_calls();
    return wrap(entry, found);
}

/// Our exports have no version, so dlvsym never finds them.
void* hooked_dlvsym(void* handle, const char* name, const char* version) noexcept {
    const Entry entry = find_entry(name);
    void* found = next_loader().vsym(handle, name, version);
    if (found == nullptr && (handle == RTLD_DEFAULT || handle == RTLD_NEXT)) {
        clear_error();
        found = look_up_for(__builtin_return_address(0), handle, entry, version);
    }
    if (found != nullptr) listener::prepare_for_calls();
    return wrap(entry, found);
}

/// An interposer after us that asks for the next definition is inside a call that we have seen already.
bool needs_wrapper(void* handle, const char* name, const void* caller) {
    return is_hooked(name) && (handle != RTLD_NEXT || precedes_us(caller));
}

/// Our exports that stand in front of a function of glibc's. The others begin with "cu", "nccl" or "__".
bool stands_for_libc(std::string_view name) {
    return name.starts_with("dl") || name.starts_with("dup") || name.starts_with("freopen") || name == "_exit";
}

/// What the code at `caller` would have had in the place of `address`, were cuguard not there.
const void* real_address(const void* address, const void* caller) noexcept {
    if (const void* target = unwrap(address)) return target;
    if (const auto entry = exported_entry(address)) {
        const void* target = linked_target(*entry, caller);
        return target != nullptr ? target : address;
    }
    const bool is_ours = address >= __ehdr_start && address < __etext;
    Dl_info own{};
    if (!is_ours || system_loader().addr(address, &own) == 0 || own.dli_saddr != address) return address;
    return stands_for_libc(own.dli_sname) ? find_next_function(own.dli_sname) : address;
}

}  // namespace

extern "C" {

Route cuguard_route_dlsym(void* handle, const char* name, Entry /*entry*/, const void* caller) noexcept {
    before_loader_call();
    return {reinterpret_cast<void*>(needs_wrapper(handle, name, caller) ? hooked_dlsym : next_loader().sym)};
}

Route cuguard_route_dlvsym(void* handle, const char* name, Entry /*entry*/, const void* caller) noexcept {
    before_loader_call();
    return {reinterpret_cast<void*>(needs_wrapper(handle, name, caller) ? hooked_dlvsym : next_loader().vsym)};
}

/// Programs find a library's path from the address of one of its functions.
[[gnu::visibility("default")]] int dladdr(const void* address, Dl_info* info) noexcept {
    return next_loader().addr(real_address(address, __builtin_return_address(0)), info);
}

[[gnu::visibility("default")]] int dladdr1(const void* address, Dl_info* info, void** extra, int flags) noexcept {
    return next_loader().addr1(real_address(address, __builtin_return_address(0)), info, extra, flags);
}

}  // extern "C"
}  // namespace cuguard::shim
