// Gets between frameworks and their pools.
//
// Only mangled names are trusted, since those fix a signature: never an object's layout, nor a slot's number. A
// framework that lacks one of its names is left alone, and the report says that its pool was not seen.
#pragma once

#include "shim/frameworks/pool_watch.hpp"
#include "shim/interpose/module.hpp"
#include "shim/record/recorder.hpp"
#include "shim/record/thread.hpp"

namespace cuguard::shim {

/// `arrived` are among `all`, and have been relocated.
void hook_pools(Modules all, Modules arrived);

// Each of these is given every new module, and knows its own.
void hook_pytorch_pool(Modules all, const Module& module);
void hook_bfc_pool(Modules all, const Module& module);
void hook_entries(Modules all, const Module& module);

/// Whether this thread is running a backward pass of PyTorch's.
bool is_in_backward_pass();

/// What the import leads to, or will once it has been bound lazily. Null if nothing defines it.
void* target_of(Modules all, const Module& importer, const Import& import);

/// Calls `work(watch, recorder)`, unless nothing is being recorded or the thread is in cuguard's own work.
[[gnu::always_inline]] inline void tell_pool_watch(auto work) noexcept {
    if (this_thread.is_writing()) return;
    PoolWatch* watch = current_pool_watch();
    Recorder* recorder = watch != nullptr ? open_recorder() : nullptr;
    if (recorder != nullptr) with_room([&] { work(*watch, *recorder); });
}

}  // namespace cuguard::shim
