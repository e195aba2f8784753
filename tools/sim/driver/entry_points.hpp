// The driver's functions by name and version. stubs/generate.awk fills the table from cudaTypedefs.h.
#pragma once

namespace cuguard::sim {

struct EntryPoint {
    const char* name;  ///< Without a suffix; null at the end of the table.
    int version;
    void* function;
    void* per_thread_twin;
};

extern const EntryPoint entry_points[];

}  // namespace cuguard::sim
