#include "shim/interpose/loader.hpp"

#include <cstdlib>
#include <cstring>

#include "shim/interpose/listener.hpp"
#include "shim/interpose/loads.hpp"
#include "shim/interpose/module.hpp"

namespace cuguard::shim {
namespace {

constinit LoaderFunctions next_functions{};
constinit LoaderFunctions system_functions{};
constinit std::atomic<bool> found = false;

const link_map* own_map() {
    const link_map* map = _r_debug.r_map;
    while (map != nullptr && map->l_ld != _DYNAMIC) map = map->l_next;
    return map;
}

/// dlsym cannot be asked for dlsym, so the list of modules is walked. Those up to glibc's never change, and threads
/// that race here store the same values.
void find_functions() {
    const link_map* own = own_map();
    const auto find = [&]<class Function>(Function LoaderFunctions::* member, const char* name) {
        Function next = nullptr;
        // If cuguard was not preloaded but opened, glibc comes before it.
        for (const link_map* start : {own, static_cast<const link_map*>(_r_debug.r_map)}) {
            for (const link_map* map = start; map != nullptr; map = map->l_next) {
                const auto [address, version] = map != own ? Module(*map).definition(name) : Module::Definition{};
                if (next == nullptr) next = reinterpret_cast<Function>(address);
                if (version == nullptr || std::strncmp(version, "GLIBC_", 6) != 0) continue;
                next_functions.*member = next;
                system_functions.*member = reinterpret_cast<Function>(address);
                return;
            }
        }
    };
    find(&LoaderFunctions::sym, "dlsym");
    find(&LoaderFunctions::vsym, "dlvsym");
    find(&LoaderFunctions::open, "dlopen");
    find(&LoaderFunctions::close, "dlclose");
    find(&LoaderFunctions::error, "dlerror");
    find(&LoaderFunctions::addr, "dladdr");
    find(&LoaderFunctions::addr1, "dladdr1");
    find(&LoaderFunctions::exit, "_exit");
    find(&LoaderFunctions::setenv, "setenv");
    found.store(true, std::memory_order_release);
}

void drop_held_error() { std::free(std::exchange(loader_dealings.held_error, nullptr)); }

void copy_error(const char* message, int error_number) {
    char* copy = copy_text(message);
    drop_held_error();
    loader_dealings.held_error = copy;
    loader_dealings.held_errno = error_number;
    listener::release_at_thread_exit();
}

/// The loader's message is the file's name, a colon, and words that depend on the locale.
bool is_stand_in(std::string_view message) {
    if (loader_dealings.held_error == nullptr) return false;
    const std::string_view held = loader_dealings.held_error;
    return message.starts_with(held) && message.substr(held.size()).starts_with(": ");
}

}  // namespace

const LoaderFunctions& next_loader() {
    if (!found.load(std::memory_order_acquire)) [[unlikely]] {
        find_functions();
    }
    return next_functions;
}

const LoaderFunctions& system_loader() {
    next_loader();
    return system_functions;
}

char* copy_text(const char* text) {
    const size_t size = std::strlen(text) + 1;
    void* copy = std::malloc(size);
    return copy != nullptr ? static_cast<char*>(std::memcpy(copy, text, size)) : nullptr;
}

void hold_error(const char* message) {
    copy_error(message, 0);
    restore_error();
}

char* take_error(const LoaderFunctions& loader) {
    const Undisturbed undisturbed;
    errno = 0;
    char* message = loader.error();
    if (message == nullptr) {
        drop_held_error();
        return nullptr;
    }
    if (!is_stand_in(message)) copy_error(message, errno);
    return loader_dealings.held_error != nullptr ? loader_dealings.held_error : message;
}

void clear_error() {
    const Undisturbed undisturbed;
    system_loader().error();
}

void restore_error() {
    constexpr int neither_lazy_nor_now = 0;
    if (loader_dealings.held_error != nullptr) system_loader().open(loader_dealings.held_error, neither_lazy_nor_now);
}

void release_loader_state() {
    settle_load();
    drop_held_error();
    std::free(std::exchange(loader_dealings.returned_error, nullptr));
}

LoaderUse::LoaderUse() {
    settle_load();
    if (loader_dealings.open_uses++ == 0) take_error(system_loader());
}

LoaderUse::~LoaderUse() {
    clear_error();
    if (--loader_dealings.open_uses == 0) restore_error();
}

std::string LoaderUse::error() {
    const char* message = system_loader().error();
    return message != nullptr ? message : "";
}

void finish_loads() {
    const LoaderUse use;
    // Any lookup takes the lock that a load holds.
    system_loader().sym(RTLD_NEXT, "malloc");
}

const char* own_path() {
    const link_map* own = own_map();
    return own != nullptr ? own->l_name : "";
}

}  // namespace cuguard::shim
