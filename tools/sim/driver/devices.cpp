// Initialisation, and what the devices say about themselves.
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "tools/sim/core/status_text.hpp"
#include "tools/sim/driver/driver.hpp"
#include "tracer/base/text.hpp"

namespace cuguard::sim {
namespace {

std::atomic<CUresult> phase = CUDA_ERROR_NOT_INITIALIZED;
std::atomic<bool> forked = false;

struct VisibleGpus : std::vector<int> {};

int gpu_named(std::string_view name) {
    for (int gpu = 0; gpu < card().gpus; ++gpu) {
        const auto uuid = uuid_text_of(gpu);
        if (parse_integer<int>(name) == gpu) return gpu;
        if (name.size() > strlen("GPU-") && std::string_view(uuid.data()).starts_with(name)) return gpu;
    }
    return -1;
}

CUresult initialise() {
    if (card().init_status != 0) return static_cast<CUresult>(card().init_status);
    auto& visible = lasting<VisibleGpus>();
    if (const char* list = getenv("CUDA_VISIBLE_DEVICES")) {
        for (const std::string_view name : split(list, ",")) {
            const int gpu = gpu_named(trim(name));
            if (gpu < 0) break;
            if (std::ranges::count(visible, gpu) > 0) return CUDA_ERROR_INVALID_DEVICE;
            visible.push_back(gpu);
        }
    } else {
        for (int gpu = 0; gpu < card().gpus; ++gpu) visible.push_back(gpu);
    }
    if (visible.empty()) return CUDA_ERROR_NO_DEVICE;
    pthread_atfork(nullptr, nullptr, [] { forked = true; });
    atexit([] { phase = CUDA_ERROR_DEINITIALIZED; });
    return phase = CUDA_SUCCESS;
}

int attribute_of(CUdevice device, CUdevice_attribute attribute) {
    switch (attribute) {
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return card().compute_capability.major;
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return card().compute_capability.minor;
        case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE: return card().exclusive ? CU_COMPUTEMODE_EXCLUSIVE_PROCESS : 0;
        case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID: return pci_bus_of(gpu_of(device));
        case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return 10;
        case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
        case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR:
        case CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT: return 32;
        case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
        case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
        case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y: return 1024;
        case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return 64;
        case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return 2048;
        case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X:
        case CU_DEVICE_ATTRIBUTE_MAX_PITCH: return INT32_MAX;
        case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
        case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return 65535;
        case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return 48 * KiB;
        case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
        case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return 96 * KiB;
        case CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY:
        case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK:
        case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR: return 65536;
        case CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT: return 512;
        case CU_DEVICE_ATTRIBUTE_CLOCK_RATE: return 1'500'000;
        case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return 4'000'000;
        case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return 192;
        case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return 2 * MiB;
        case CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT:
        case CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS:
        case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
        case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
        case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
        case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
        case CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED:
        case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
        case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
        case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED: return 1;
        default: return 0;
    }
}

template <class... Values>
CUresult put_text(char* text, int room, const char* format, Values... values) {
    if (text == nullptr || room <= 0) return CUDA_ERROR_INVALID_VALUE;
    snprintf(text, room, format, values...);
    return CUDA_SUCCESS;
}

}  // namespace

CUresult driver_status() { return forked ? CUDA_ERROR_NOT_INITIALIZED : phase.load(); }
bool is_device(CUdevice device) { return device >= 0 && device < std::ssize(lasting<VisibleGpus>()); }
int gpu_of(CUdevice device) { return lasting<VisibleGpus>()[device]; }

}  // namespace cuguard::sim

using namespace cuguard::sim;

SIM_API CUresult cuInit(unsigned flags) {
    if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
    static const CUresult first_status = initialise();
    return first_status != CUDA_SUCCESS ? first_status : driver_status();
}

SIM_API CUresult cuDriverGetVersion(int* version) { return put(version, card().driver.cuda_number()); }
SIM_API CUresult cuGetErrorName(CUresult status, const char** name) { return put(name, text_of(status).driver_name); }
SIM_API CUresult cuGetErrorString(CUresult status, const char** text) { return put(text, text_of(status).meaning); }

SIM_API CUresult cuDeviceGetCount(int* count) {
    return in_driver([&] { return put(count, lasting<VisibleGpus>().size()); });
}

SIM_API CUresult cuDeviceGet(CUdevice* device, int ordinal) {
    return on_device(ordinal, [&] { return put(device, ordinal); });
}

SIM_API CUresult cuDeviceGetName(char* name, int room, CUdevice device) {
    return on_device(device, [&] { return put_text(name, room, "%s", card().name.c_str()); });
}

SIM_API CUresult cuDeviceGetPCIBusId(char* id, int room, CUdevice device) {
    return on_device(device, [&] { return put_text(id, room, "0000:%02X:00.0", pci_bus_of(gpu_of(device))); });
}

SIM_API CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
    return on_device(device, [&] { return put(uuid, std::bit_cast<CUuuid>(uuid_of(gpu_of(device)))); });
}

SIM_API CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) { return cuDeviceGetUuid_v2(uuid, device); }

SIM_API CUresult cuDeviceTotalMem_v2(size_t* bytes, CUdevice device) {
    return on_device(device, [&] { return put(bytes, card().size); });
}

SIM_API CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
    return on_device(device, [&] { return put(value, attribute_of(device, attribute)); });
}

SIM_API CUresult cuDeviceComputeCapability(int* major, int* minor, CUdevice device) {
    put(major, card().compute_capability.major);
    return cuDeviceGetAttribute(minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
}

SIM_API CUresult cuDeviceCanAccessPeer(int* can, CUdevice /*device*/, CUdevice /*peer*/) { return answer(can, 0); }
