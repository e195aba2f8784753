#include "tools/sim/core/driver_link.hpp"

#include <dlfcn.h>

namespace cuguard::sim {
namespace {

constexpr auto insufficient_driver = static_cast<CUresult>(35);  // The runtime's code; the driver has none.

CUresult missing_from_driver() { return CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER; }

}  // namespace

CUresult DriverLink::load(const Release& caller) {
    void* driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (driver == nullptr) return insufficient_driver;

    // CUDA 10 takes each function with dlsym. Later ones take only the resolver, and first ask it for itself.
    if (caller.cuda_major() > 10) {
        get_proc_address = reinterpret_cast<PFN_cuGetProcAddress_v12000>(dlsym(driver, "cuGetProcAddress_v2"));
        void* resolver = nullptr;
        get_proc_address("cuGetProcAddress", &resolver, 12000, 0, nullptr);
        if (resolver != nullptr) get_proc_address = reinterpret_cast<PFN_cuGetProcAddress_v12000>(resolver);
    }
    const auto find = [&](const char* name, int version, const char* symbol) {
        void* function = nullptr;
        if (get_proc_address != nullptr) {
            get_proc_address(name, &function, version, 0, nullptr);
        } else {
            function = dlsym(driver, symbol);
        }
        return function != nullptr ? function : reinterpret_cast<void*>(missing_from_driver);
    };
#define X(name, version, suffix) \
    call_##name = reinterpret_cast<decltype(call_##name)>(find(#name, version, #name suffix));
    SIM_DRIVER_CALLS(X)
#undef X

    call_cuDriverGetVersion(&driver_version);
    if (driver_version / 1000 < caller.cuda_major()) return insufficient_driver;
    if (const CUresult status = call_cuInit(0)) return status;
    return call_cuGetExportTable(reinterpret_cast<const void**>(&internals), &internals_id);
}

CUresult DriverLink::start(const Release& caller) {
    std::call_once(started_, [&] { start_status_ = load(caller); });
    return start_status_;
}

CUresult DriverLink::bind(const Release& caller) {
    if (const CUresult status = start(caller)) return status;
    const ContextState current = internals->state_of(nullptr);
    const bool lacks_context =
        current.status == CUDA_ERROR_INVALID_CONTEXT || current.status == CUDA_ERROR_CONTEXT_IS_DESTROYED;
    return lacks_context ? use_device(current.device) : current.status;
}

CUresult DriverLink::open_device(int device) {
    if (device < 0 || device >= max_gpus) return CUDA_ERROR_INVALID_DEVICE;
    const auto is_live = [&] { return primary_[device] != nullptr && internals->state_of(primary_[device]).life != 0; };
    if (!is_live()) {
        const std::scoped_lock lock(retaining_);
        if (!is_live()) {
            CUcontext context = nullptr;
            if (const CUresult status = call_cuDevicePrimaryCtxRetain(&context, device)) return status;
            primary_[device] = context;
        }
    }
    return CUDA_SUCCESS;
}

CUresult DriverLink::use_device(int device) {
    const CUresult status = open_device(device);
    return status != CUDA_SUCCESS ? status : call_cuCtxSetCurrent(primary_[device]);
}

}  // namespace cuguard::sim
