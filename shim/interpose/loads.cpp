#include "shim/interpose/loads.hpp"

#include <cstdlib>
#include <cstring>
#include <memory>

#include "shim/explain/failures.hpp"
#include "shim/interpose/loader.hpp"
#include "shim/interpose/module.hpp"
#include "shim/interpose/scope.hpp"
#include "shim/session.hpp"
#include "shim/startup.hpp"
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
    Recorder* recorder = uses_cuda ? open_recorder() : nullptr;
    if (recorder != nullptr) recorder->note(fact::BlindSpot{std::string(name)});
}

}  // namespace

void settle_load() noexcept {
    if (this_thread.pending_load == nullptr) return;
    const std::unique_ptr<char, void (*)(void*)> name(std::exchange(this_thread.pending_load, nullptr), std::free);
    quietly([&] {
        const char* pending = system_loader().error();
        if (pending == nullptr) {
            if (gpu_library(name.get())) on_load(name.get());
            if ((this_thread.pending_flags & RTLD_DEEPBIND) != 0) admit_blind_spot(name.get());
            separate_copies();
            return;
        }
        const std::string error = pending;
        hold_error(pending);
        // Either a GPU library did not load, or something else did not load because of one.
        const std::string_view library = gpu_library(name.get()) ? name.get() : gpu_library_in(error);
        if (!library.empty()) on_failed_load(library, error);
    });
}

void attend_to_loader() noexcept {
    // While cuguard is busy the call is one of a library that it asked something, and not the host's.
    if (this_thread.busy) return;
    settle_load();
    drop_held_error();
    this_thread.loader_attention = false;
}

extern "C" {

Route cuguard_route_dlopen(const char* name, int flags, Entry /*entry*/, const void* /*caller*/) noexcept {
    before_loader_call();
    if (name != nullptr && (flags & RTLD_NOLOAD) == 0 && !this_thread.busy && !settings().disable) {
        const Undisturbed undisturbed;
        this_thread.pending_load = strdup(name);
        this_thread.pending_flags = flags;
        this_thread.loader_attention = true;
        release_at_thread_exit();
    }
    return {reinterpret_cast<void*>(next_loader().open)};
}

[[gnu::visibility("default")]] int dlclose(void* handle) noexcept {
    before_loader_call();
    ++unloads;
    const int result = next_loader().close(handle);
    ++unloads;
    return result;
}

[[gnu::visibility("default")]] char* dlerror() noexcept {
    Thread& thread = this_thread;
    if (thread.busy) return next_loader().error();
    settle_load();
    char* message = next_loader().error();
    if (message != nullptr || thread.held_error == nullptr) {
        drop_held_error();
        return message;
    }
    std::free(std::exchange(thread.returned_error, std::exchange(thread.held_error, nullptr)));
    return thread.returned_error;
}

}  // extern "C"
}  // namespace cuguard::shim
