// Primary and created contexts, and each thread's stack of them.
#include <deque>

#include "tools/sim/driver/driver.hpp"

namespace cuguard::sim {
namespace {

struct Contexts {
    Context primary[max_gpus];
    std::deque<Context> created;  ///< Never removed, so a stale handle is recognised.
    int live_on[max_gpus] = {};
    uint64_t lives = 0;
};

// Plain data, so that it still works while a thread exits.
constexpr int max_depth = 64;
thread_local Context* stack[max_depth];
thread_local int depth;

CUresult bring_up(Context& context, CUdevice device) {
    auto& all = lasting<Contexts>();
    const int gpu = gpu_of(device);
    if (const CUresult status = check_unsafe_call()) return status;
    if (card().exclusive && !own_gpu(gpu)) return CUDA_ERROR_DEVICE_UNAVAILABLE;
    if (!take_bytes(gpu, card().context)) {
        if (all.live_on[device] == 0) disown_gpu(gpu);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    ++all.live_on[device];
    context.device = device;
    context.life = ++all.lives;
    context.fault = CUDA_SUCCESS;
    return CUDA_SUCCESS;
}

CUresult tear_down(Context& context) {
    if (context.life == 0) return CUDA_SUCCESS;
    free_all_of(context);
    drop_streams_of(context);
    context.life = 0;
    return_bytes(gpu_of(context.device), card().context);
    if (--lasting<Contexts>().live_on[context.device] == 0) disown_gpu(gpu_of(context.device));
    return CUDA_SUCCESS;
}

CUresult push(Context* context) {
    if (context == nullptr || depth == max_depth) return CUDA_ERROR_INVALID_VALUE;
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

template <class Body>
CUresult on_primary(CUdevice device, Body body) {
    return on_device(device, [&] { return body(lasting<Contexts>().primary[device]); });
}

Context* or_current(Context* context) { return context != nullptr ? context : current_context(); }

}  // namespace

Context* current_context() { return depth > 0 ? stack[depth - 1] : nullptr; }

CUresult status_of(const Context* context) {
    if (context == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
    return context->life == 0 ? CUDA_ERROR_CONTEXT_IS_DESTROYED : context->fault;
}

ContextState state_of(CUcontext context) {
    ContextState state = {.context = or_current(context)};
    state.status = in_driver([&] {
        if (state.context != nullptr) {
            state.life = state.context->life;
            state.device = state.context->device;
        }
        return status_of(state.context);
    });
    return state;
}

}  // namespace cuguard::sim

using namespace cuguard::sim;

SIM_API CUresult cuDevicePrimaryCtxRetain(CUcontext* out, CUdevice device) {
    return on_primary(device, [&](Context& context) {
        if (out == nullptr) return CUDA_ERROR_INVALID_VALUE;
        if (const CUresult status = context.life == 0 ? bring_up(context, device) : CUDA_SUCCESS) return status;
        ++context.retains;
        return put(out, &context);
    });
}

SIM_API CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
    return on_primary(device, [](Context& context) {
        if (context.retains == 0) return CUDA_ERROR_INVALID_CONTEXT;
        return --context.retains == 0 ? tear_down(context) : CUDA_SUCCESS;
    });
}

SIM_API CUresult cuDevicePrimaryCtxReset_v2(CUdevice device) { return on_primary(device, tear_down); }

SIM_API CUresult cuDevicePrimaryCtxSetFlags_v2(CUdevice device, unsigned flags) {
    return on_primary(device, [&](Context& context) { return put(&context.flags, flags); });
}

SIM_API CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
    return on_primary(device, [&](Context& context) {
        put(flags, context.flags);
        return put(active, context.life != 0);
    });
}

SIM_API CUresult cuCtxCreate_v2(CUcontext* out, unsigned flags, CUdevice device) {
    return on_device(device, [&] {
        Context context = {.flags = flags};
        if (out == nullptr) return CUDA_ERROR_INVALID_VALUE;
        if (const CUresult status = bring_up(context, device)) return status;
        *out = &lasting<Contexts>().created.emplace_back(context);
        return push(*out);
    });
}

SIM_API CUresult cuCtxCreate_v3(CUcontext* out, CUexecAffinityParam*, int, unsigned flags, CUdevice device) {
    return cuCtxCreate_v2(out, flags, device);
}

SIM_API CUresult cuCtxCreate_v4(CUcontext* out, CUctxCreateParams*, unsigned flags, CUdevice device) {
    return cuCtxCreate_v2(out, flags, device);
}

SIM_API CUresult cuCtxDestroy_v2(CUcontext context) {
    return in_driver([&] {
        if (context == nullptr) return CUDA_ERROR_INVALID_VALUE;
        if (context->life == 0 || context->retains > 0) return CUDA_ERROR_INVALID_CONTEXT;
        if (context == current_context()) --depth;
        return tear_down(*context);
    });
}

SIM_API CUresult cuCtxPushCurrent_v2(CUcontext context) {
    return in_driver([&] { return push(context); });
}

SIM_API CUresult cuCtxPopCurrent_v2(CUcontext* out) {
    return in_driver([&] {
        if (depth == 0) return CUDA_ERROR_INVALID_CONTEXT;
        put(out, stack[--depth]);
        return CUDA_SUCCESS;
    });
}

SIM_API CUresult cuCtxSetCurrent(CUcontext context) {
    return in_driver([&] {
        if (depth > 0) --depth;
        return context != nullptr ? push(context) : CUDA_SUCCESS;
    });
}

SIM_API CUresult cuCtxGetCurrent(CUcontext* out) { return answer(out, current_context()); }

SIM_API CUresult cuCtxGetDevice_v2(CUdevice* device, CUcontext context) {
    // A context that a kernel has broken still knows its device.
    const ContextState state = state_of(context);
    return state.life != 0 ? put(device, state.device) : state.status;
}

SIM_API CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
    const ContextState state = state_of(context);
    return state.life != 0 ? put(id, state.life) : state.status;
}

SIM_API CUresult cuCtxSynchronize_v2(CUcontext context) {
    return in_driver([&] {
        if (const CUresult status = status_of(or_current(context))) return status;
        if (const CUresult status = check_no_capture(*or_current(context))) return status;
        release_idle_pool_memory();
        return CUDA_SUCCESS;
    });
}

SIM_API CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
    put(least, 0);
    put(greatest, -1);
    return driver_status();
}

SIM_API CUresult cuCtxGetApiVersion(CUcontext /*context*/, unsigned* version) { return answer(version, 3020); }
SIM_API CUresult cuCtxGetLimit(size_t* value, CUlimit /*limit*/) { return answer(value, 1024); }

// Older versions of the same calls.
SIM_API CUresult cuCtxCreate(CUcontext* out, unsigned flags, CUdevice device) {
    return cuCtxCreate_v2(out, flags, device);
}
SIM_API CUresult cuCtxDestroy(CUcontext context) { return cuCtxDestroy_v2(context); }
SIM_API CUresult cuCtxPushCurrent(CUcontext context) { return cuCtxPushCurrent_v2(context); }
SIM_API CUresult cuCtxPopCurrent(CUcontext* out) { return cuCtxPopCurrent_v2(out); }
SIM_API CUresult cuCtxGetDevice(CUdevice* device) { return cuCtxGetDevice_v2(device, nullptr); }
SIM_API CUresult cuCtxSynchronize() { return cuCtxSynchronize_v2(nullptr); }
SIM_API CUresult cuDevicePrimaryCtxRelease(CUdevice device) { return cuDevicePrimaryCtxRelease_v2(device); }
SIM_API CUresult cuDevicePrimaryCtxReset(CUdevice device) { return cuDevicePrimaryCtxReset_v2(device); }
SIM_API CUresult cuDevicePrimaryCtxSetFlags(CUdevice device, unsigned flags) {
    return cuDevicePrimaryCtxSetFlags_v2(device, flags);
}
