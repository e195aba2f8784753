// Lookups of the driver's functions. Like NVIDIA's, they work before cuInit and give the exported addresses.
#include <cstring>

#include "tools/sim/driver/driver.hpp"
#include "tools/sim/driver/entry_points.hpp"

using namespace cuguard::sim;

SIM_API CUresult cuGetProcAddress_v2(const char* name, void** function, int version, cuuint64_t flags,
                                     CUdriverProcAddressQueryResult* result) {
    if (name == nullptr || function == nullptr || version > card().driver.cuda_number())
        return CUDA_ERROR_INVALID_VALUE;
    const EntryPoint* best = nullptr;
    bool known = false;
    for (const EntryPoint* entry = entry_points; entry->name != nullptr; ++entry) {
        if (strcmp(entry->name, name) != 0) continue;
        known = true;
        if (entry->version <= version && (best == nullptr || entry->version > best->version)) best = entry;
    }
    if (best == nullptr) {
        put(result, known ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
        return put(function, nullptr);
    }
    const bool per_thread = flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM && best->per_thread_twin != nullptr;
    put(result, CU_GET_PROC_ADDRESS_SUCCESS);
    return put(function, per_thread ? best->per_thread_twin : best->function);
}

SIM_API CUresult cuGetProcAddress(const char* name, void** function, int version, cuuint64_t flags) {
    const CUresult status = cuGetProcAddress_v2(name, function, version, flags, nullptr);
    return status == CUDA_SUCCESS && *function == nullptr ? CUDA_ERROR_NOT_FOUND : status;
}

SIM_API CUresult cuGetExportTable(const void** table, const CUuuid* id) {
    static constexpr Internals internals = {state_of, allocate_linear, free_linear};
    // NVIDIA's own tables are not imitated, so NVIDIA's runtime does not start on this driver.
    if (id == nullptr || memcmp(id, &internals_id, sizeof *id) != 0) return CUDA_ERROR_NOT_SUPPORTED;
    return put(table, &internals);
}
