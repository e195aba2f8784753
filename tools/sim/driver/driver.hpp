// What the parts of the stand-in libcuda share. One mutex guards all of it.
#pragma once

// Declares every version of each function under its own name.
#define __CUDA_API_VERSION_INTERNAL
#define CUDA_ENABLE_DEPRECATED
#include <cuda.h>

#include <cstdint>
#include <mutex>
#include <utility>

#include "tools/sim/core/board.hpp"
#include "tools/sim/core/internals.hpp"
#include "tools/sim/export.hpp"

struct CUctx_st {
    CUdevice device = 0;
    uint64_t life = 0;  ///< 0 unless it is live.
    int retains = 0;
    unsigned flags = 0;
    CUresult fault = CUDA_SUCCESS;
};

namespace cuguard::sim {

using Context = CUctx_st;

/// State that outlasts static destructors, since programs call the driver from theirs.
template <class State>
State& lasting() {
    static auto* const state = new State;
    return *state;
}

template <class Out, class Value>
CUresult put(Out* out, Value value) {
    if (out == nullptr) return CUDA_ERROR_INVALID_VALUE;
    *out = static_cast<Out>(value);
    return CUDA_SUCCESS;
}

/// A distinct non-null handle, for things that have no state here.
template <class Handle>
CUresult put_token(Handle* out) {
    static uintptr_t last = 0x1000;
    return put(out, reinterpret_cast<Handle>(last += 16));
}

inline uint64_t round_up(uint64_t bytes, uint64_t unit) {
    return bytes > UINT64_MAX - unit ? UINT64_MAX / unit * unit : (bytes + unit - 1) / unit * unit;
}

inline void* pointer_to(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

// devices.cpp
/// Success between cuInit and the start of exit, in the process that called it.
CUresult driver_status();
bool is_device(CUdevice device);
/// The GPU behind an ordinal, after CUDA_VISIBLE_DEVICES.
int gpu_of(CUdevice device);

// contexts.cpp
Context* current_context();
CUresult status_of(const Context* context);
ContextState state_of(CUcontext context);

// memory.cpp
CUresult allocate_linear(CUdeviceptr* address, size_t bytes);
CUresult free_linear(CUdeviceptr address);
/// Memory whose bytes `pool` accounts for; with no pool, a graph's.
CUresult allocate_pooled(Context& context, CUmemoryPool pool, CUdeviceptr* address, size_t bytes);
CUresult free_pooled(CUdeviceptr address);
void free_all_of(const Context& context);

// pools.cpp
void return_to_pool(CUmemoryPool pool, size_t bytes);
/// What synchronising does: each pool gives back what it holds idle above its release threshold.
void release_idle_pool_memory();

// virtual_memory.cpp
/// The device whose memory is mapped at `address`, or -1.
int mapped_device_at(CUdeviceptr address);

// streams.cpp
/// Refuses a call that is unsafe during a capture, and invalidates the captures that forbid it.
CUresult check_unsafe_call();
/// Refuses to synchronise a context in which a stream is capturing, and invalidates that capture.
CUresult check_no_capture(const Context& context);
/// Whether work may be queued on `stream`.
CUresult check_stream(const Context& context, CUstream stream);
bool is_capturing(CUstream stream);
void drop_streams_of(const Context& context);

// The ways into the driver. Each checks what such a call needs, and runs `body` under the mutex.

template <class Body>
CUresult in_driver(Body body) {
    if (const CUresult status = driver_status()) return status;
    const std::scoped_lock lock(lasting<std::mutex>());
    return body();
}

template <class Body>
CUresult on_device(CUdevice device, Body body) {
    return in_driver([&] { return is_device(device) ? body() : CUDA_ERROR_INVALID_DEVICE; });
}

template <class Body>
CUresult in_context(Body body) {
    return in_driver([&] {
        const CUresult status = status_of(current_context());
        return status != CUDA_SUCCESS ? status : body(*current_context());
    });
}

template <class Body>
CUresult outside_capture(Body body) {
    return in_context([&](Context& context) {
        const CUresult status = check_unsafe_call();
        return status != CUDA_SUCCESS ? status : body(context);
    });
}

template <class Body>
CUresult on_stream(CUstream stream, Body body) {
    return in_context([&](Context& context) {
        const CUresult status = check_stream(context, stream);
        return status != CUDA_SUCCESS ? status : body(context);
    });
}

/// For a call whose only result is a constant.
template <class Out, class Value>
CUresult answer(Out* out, Value value) {
    return in_driver([&] { return put(out, value); });
}

}  // namespace cuguard::sim
