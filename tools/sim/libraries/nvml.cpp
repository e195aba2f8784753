// NVML: the GPUs in their physical order, whatever CUDA_VISIBLE_DEVICES says, and who holds their memory.
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstring>

#include "tools/sim/core/board.hpp"

using namespace cuguard::sim;

namespace {

// Linux has no pid above 2^22, so these never match a local process.
constexpr pid_t foreign_pid_offset = 1 << 22;
constexpr pid_t desktop_pid = 1 << 23;

std::atomic<int> users;

template <class Out, class Value>
nvmlReturn_t put(Out* out, Value value) {
    if (users == 0) return NVML_ERROR_UNINITIALIZED;
    if (out == nullptr) return NVML_ERROR_INVALID_ARGUMENT;
    *out = static_cast<Out>(value);
    return NVML_SUCCESS;
}

nvmlReturn_t put_text(char* out, unsigned room, const char* text) {
    if (room <= strlen(text)) return NVML_ERROR_INSUFFICIENT_SIZE;
    if (const nvmlReturn_t status = put(out, '\0')) return status;
    snprintf(out, room, "%s", text);
    return NVML_SUCCESS;
}

nvmlReturn_t put_device(nvmlDevice_t* device, uintptr_t gpu) {
    return put(device, reinterpret_cast<nvmlDevice_t>(gpu + 1));
}

template <class Body>
nvmlReturn_t on_gpu(nvmlDevice_t device, Body body) {
    if (users == 0) return NVML_ERROR_UNINITIALIZED;
    const uintptr_t gpu = reinterpret_cast<uintptr_t>(device) - 1;
    return gpu < static_cast<uintptr_t>(card().gpus) ? body(static_cast<int>(gpu)) : NVML_ERROR_INVALID_ARGUMENT;
}

enum class List { compute, graphics, mps };

template <class Info>
nvmlReturn_t list_processes(nvmlDevice_t device, List list, unsigned* count, Info* infos) {
    return on_gpu(device, [&](int gpu) {
        if (count == nullptr) return NVML_ERROR_INVALID_ARGUMENT;
        const Nvml mode = card().nvml;
        std::array<Holder, max_processes + 1> holders{};
        size_t found = 0;
        if (list == List::compute || (list == List::graphics && mode == Nvml::duplicates)) {
            found = list_holders(gpu, std::span<Holder, max_processes>(holders.data(), max_processes));
        }
        if (list == List::graphics && others_bytes(gpu) > 0) holders[found++] = {desktop_pid, others_bytes(gpu)};
        if (mode == Nvml::empty) found = 0;

        const unsigned room = infos != nullptr ? *count : 0;
        *count = static_cast<unsigned>(found);
        if (found > room) return NVML_ERROR_INSUFFICIENT_SIZE;
        for (size_t i = 0; i < found; ++i) {
            infos[i] = {static_cast<unsigned>(holders[i].pid + (mode == Nvml::foreign_pids ? foreign_pid_offset : 0)),
                        holders[i].bytes};
            if constexpr (requires { infos->gpuInstanceId; }) infos[i].gpuInstanceId = infos[i].computeInstanceId = ~0U;
        }
        return NVML_SUCCESS;
    });
}

/// The first Linux driver for each CUDA major version.
const char* driver_release() {
    constexpr const char* releases[] = {"384.81", "410.48", "450.51.05", "525.60.13", "580.65.06"};
    return releases[std::clamp(card().driver.major, 9, 13) - 9];
}

}  // namespace

SIM_API nvmlReturn_t nvmlInit_v2() {
    while (card().nvml == Nvml::hang) pause();
    if (card().init_status == 803) return NVML_ERROR_LIB_RM_VERSION_MISMATCH;
    ++users;
    return NVML_SUCCESS;
}

SIM_API nvmlReturn_t nvmlInit() { return nvmlInit_v2(); }
SIM_API nvmlReturn_t nvmlInitWithFlags(unsigned /*flags*/) { return nvmlInit_v2(); }

SIM_API nvmlReturn_t nvmlShutdown() {
    if (users == 0) return NVML_ERROR_UNINITIALIZED;
    --users;
    return NVML_SUCCESS;
}

SIM_API nvmlReturn_t nvmlSystemGetDriverVersion(char* version, unsigned room) {
    return put_text(version, room, driver_release());
}
SIM_API nvmlReturn_t nvmlSystemGetCudaDriverVersion(int* version) { return put(version, card().driver.cuda_number()); }
SIM_API nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int* version) { return nvmlSystemGetCudaDriverVersion(version); }
SIM_API nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) { return put(count, card().gpus); }
SIM_API nvmlReturn_t nvmlDeviceGetCount(unsigned* count) { return nvmlDeviceGetCount_v2(count); }

SIM_API nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
    return index < static_cast<unsigned>(card().gpus) ? put_device(device, index) : NVML_ERROR_INVALID_ARGUMENT;
}

SIM_API nvmlReturn_t nvmlDeviceGetHandleByIndex(unsigned index, nvmlDevice_t* device) {
    return nvmlDeviceGetHandleByIndex_v2(index, device);
}

SIM_API nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* device) {
    if (uuid == nullptr) return NVML_ERROR_INVALID_ARGUMENT;
    for (int gpu = 0; gpu < card().gpus; ++gpu) {
        if (strcmp(uuid, uuid_text_of(gpu).data()) == 0) return put_device(device, gpu);
    }
    return NVML_ERROR_NOT_FOUND;
}

SIM_API nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char* id, nvmlDevice_t* device) {
    const char* colon = id != nullptr ? strchr(id, ':') : nullptr;
    if (colon == nullptr) return NVML_ERROR_INVALID_ARGUMENT;
    for (int gpu = 0; gpu < card().gpus; ++gpu) {
        if (strtol(colon + 1, nullptr, 16) == pci_bus_of(gpu)) return put_device(device, gpu);
    }
    return NVML_ERROR_NOT_FOUND;
}

SIM_API nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned* index) {
    return on_gpu(device, [&](int gpu) { return put(index, gpu); });
}

SIM_API nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t device, unsigned* minor) {
    return nvmlDeviceGetIndex(device, minor);
}

SIM_API nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned room) {
    return on_gpu(device, [&](int gpu) { return put_text(uuid, room, uuid_text_of(gpu).data()); });
}

SIM_API nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char* name, unsigned room) {
    return on_gpu(device, [&](int) { return put_text(name, room, card().name.c_str()); });
}

SIM_API nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int* major, int* minor) {
    return on_gpu(device, [&](int) {
        put(major, card().compute_capability.major);
        return put(minor, card().compute_capability.minor);
    });
}

SIM_API nvmlReturn_t nvmlDeviceGetComputeMode(nvmlDevice_t device, nvmlComputeMode_t* mode) {
    return on_gpu(device, [&](int) {
        return put(mode, card().exclusive ? NVML_COMPUTEMODE_EXCLUSIVE_PROCESS : NVML_COMPUTEMODE_DEFAULT);
    });
}

// XLA logs an error if it cannot learn these.
SIM_API nvmlReturn_t nvmlDeviceGetCurrPcieLinkGeneration(nvmlDevice_t, unsigned* generation) {
    return put(generation, 3);
}
SIM_API nvmlReturn_t nvmlDeviceGetCurrPcieLinkWidth(nvmlDevice_t, unsigned* lanes) { return put(lanes, 16); }

SIM_API nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* memory) {
    return on_gpu(device, [&](int gpu) {
        const uint64_t free = free_bytes(gpu);
        return put(memory, nvmlMemory_t{card().size, free, card().size - free});
    });
}

SIM_API nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t* memory) {
    nvmlMemory_t plain{};
    if (const nvmlReturn_t status = nvmlDeviceGetMemoryInfo(device, &plain)) return status;
    return put(memory, nvmlMemory_v2_t{nvmlMemory_v2, plain.total, 0, plain.free, plain.used});
}

#define PROCESS_LIST(name, Info, list)                                             \
    SIM_API nvmlReturn_t name(nvmlDevice_t device, unsigned* count, Info* infos) { \
        return list_processes(device, List::list, count, infos);                   \
    }
#define PROCESS_LISTS(name, list)                       \
    PROCESS_LIST(name, nvmlProcessInfo_v1_t, list)      \
    PROCESS_LIST(name##_v2, nvmlProcessInfo_v2_t, list) \
    PROCESS_LIST(name##_v3, nvmlProcessInfo_t, list)

PROCESS_LISTS(nvmlDeviceGetComputeRunningProcesses, compute)
PROCESS_LISTS(nvmlDeviceGetGraphicsRunningProcesses, graphics)
PROCESS_LISTS(nvmlDeviceGetMPSComputeRunningProcesses, mps)
