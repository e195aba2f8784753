#include "shim/interpose/loads.hpp"

#include <cstdlib>
#include <cstring>
#include <memory>

#include "shim/interpose/arrivals.hpp"
#include "shim/interpose/entry.hpp"
#include "shim/interpose/keeping.hpp"
#include "shim/interpose/list_use.hpp"
#include "shim/interpose/listener.hpp"
#include "shim/interpose/loader.hpp"
#include "shim/interpose/module.hpp"
#include "tracer/base/text.hpp"
#include "tracer/calls/libraries.hpp"

namespace cuguard::shim {
namespace {

/// A module opened with RTLD_DEEPBIND prefers its own dependencies to any preload, dlsym included.
void admit_blind_spot(std::string_view name) {
    bool uses_cuda = false;
    with_modules([&](Modules modules) {
        for (const Module& module : modules) {
            if (file_name(module.name()) != file_name(name)) continue;
            const auto is_gpu_library = [](std::string_view library) { return gpu_library(library).has_value(); };
            uses_cuda = is_gpu_library(name) || std::ranges::any_of(module.needed(), is_gpu_library);
        }
    });
    if (uses_cuda) listener::on_hidden_library(name);
}

void after_load(const char* name) {
    ++loads;
    if (gpu_library(name)) listener::on_load(name);
    if ((loader_dealings.pending_flags & RTLD_DEEPBIND) != 0) admit_blind_spot(name);
    if (is_cuda_loaded()) listener::prepare_for_calls();
}

void after_failed_load(const char* name, const std::string& error) {
    // Either a GPU library did not load, or something else did not load because of one.
    const std::string_view library = gpu_library(name) ? name : gpu_library_in(error);
    if (!library.empty()) listener::on_failed_load(library, error);
}

int close_library(void* handle, const LoaderFunctions& loader) {
    keep_bound_libraries(handle);
    begin_unloading();
    ++unloads;
    const int result = loader.close(handle);
    ++unloads;
    end_unloading();
    return result;
}

}  // namespace

bool is_cuda_loaded() {
    static constinit std::atomic<bool> seen = false;
    if (seen) return true;
    const auto has_allocator = [](const Module& module) {
        return !module.is_cuguard() &&
               (module.find("cuMemAlloc_v2") != nullptr || module.find("cudaMalloc") != nullptr);
    };
    with_modules([&](Modules modules) { seen = std::ranges::any_of(modules, has_allocator); });
    return seen;
}

void settle_load() noexcept {
    if (loader_dealings.pending_load == nullptr) return;
    const std::unique_ptr<char, void (*)(void*)> name(std::exchange(loader_dealings.pending_load, nullptr), std::free);
    aside([&] {
        if (const char* error = take_error(system_loader())) {
            const std::string text = error;
            restore_error();
            after_failed_load(name.get(), text);
        } else {
            after_load(name.get());
        }
    });
}

void attend_to_loader() noexcept {
    // In cuguard's own work the call is one of a library that it asked something, and not the host's.
    if (in_own_work) return;
    const bool was_loading = loader_dealings.pending_load != nullptr;
    settle_load();
    if (was_loading) receive_modules(LoadState::unknown);
    loader_dealings.need_attention = false;
}

extern "C" {

Route cuguard_route_dlopen(const char* name, int flags, Entry /*entry*/, const void* /*caller*/) noexcept {
    before_loader_call();
    if (name != nullptr && (flags & RTLD_NOLOAD) == 0 && !in_own_work && !listener::is_disabled()) {
        const Undisturbed undisturbed;
        loader_dealings.pending_load = copy_text(name);
        loader_dealings.pending_flags = flags;
        loader_dealings.need_attention = true;
        listener::release_at_thread_exit();
    }
    return {reinterpret_cast<void*>(next_loader().open)};
}

[[gnu::visibility("default")]] int dlclose(void* handle) noexcept {
    before_loader_call();
    const int result = close_library(handle, next_loader());
    if (result != 0) return result;
    while (void* spare = take_spare_handle()) close_library(spare, system_loader());
    return 0;
}

/// The text is a copy, since the loader's own would not outlast our next use of the loader.
[[gnu::visibility("default")]] char* dlerror() noexcept {
    LoaderDealings& thread = loader_dealings;
    if (in_own_work) return next_loader().error();
    settle_load();
    char* message = take_error(next_loader());
    if (message == nullptr) return nullptr;
    if (thread.held_errno != 0) errno = thread.held_errno;
    if (thread.held_error != nullptr)
        std::free(std::exchange(thread.returned_error, std::exchange(thread.held_error, nullptr)));
    return message;
}

}  // extern "C"
}  // namespace cuguard::shim
