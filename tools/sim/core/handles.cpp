#include "tools/sim/core/handles.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <map>
#include <set>
#include <string>

#include "tools/sim/core/board.hpp"
#include "tools/sim/core/driver_link.hpp"
#include "tracer/base/text.hpp"

namespace cuguard::sim {
namespace {

struct Handle {
    CUdeviceptr memory;
    uint64_t context_life;
    CUcontext context;
};

struct LibraryState {
    DriverLink driver;
    std::mutex mutex;
    std::set<uint64_t> loaded_contexts;
    std::map<uintptr_t, Handle> handles;
    bool has_run_out = false;

    CUresult allocate(CUdeviceptr& address, uint64_t bytes) const {
        if (bytes == 0) return CUDA_SUCCESS;
        return (card().inner_visible ? driver.call_cuMemAlloc : driver.internals->allocate)(&address, bytes);
    }

    void release(CUdeviceptr address) const {
        if (address != 0) (card().inner_visible ? driver.call_cuMemFree : driver.internals->release)(address);
    }
};

LibraryState& state_of(Library library) {
    static auto* const states = new LibraryState[library_names.size()];
    return states[static_cast<size_t>(library)];
}

/// Goes by the permission bits, so that a test run as root sees what a user would.
bool is_jit_cache_usable() {
    const char* chosen = getenv("CUDA_CACHE_PATH");
    const char* home = getenv("HOME");
    std::string path = chosen != nullptr ? chosen : std::string(home != nullptr ? home : "") + "/.nv/ComputeCache";
    struct stat status{};
    while (stat(path.c_str(), &status) != 0) {
        if (directory_of(path) == path) return false;
        path = directory_of(path);
    }
    return S_ISDIR(status.st_mode) && (status.st_mode & (status.st_uid == geteuid() ? S_IWUSR : S_IWOTH)) != 0;
}

/// Allocates a handle's own memory and, once in each context, what the library keeps there.
CUresult allocate_handle(LibraryState& state, const HandleModel& model, Handle& handle) {
    const bool first = !state.loaded_contexts.contains(handle.context_life);
    const uint64_t own = first ? std::min(model.first, model.later) : model.later;
    CUdeviceptr kept = 0;
    if (const CUresult status = state.allocate(kept, first ? model.first - own : 0)) return status;
    if (const CUresult status = state.allocate(handle.memory, own)) {
        state.release(kept);
        return status;
    }
    state.loaded_contexts.insert(handle.context_life);
    return CUDA_SUCCESS;
}

}  // namespace

int create_handle(const HandleKind& kind, const Release& caller, uintptr_t* handle) {
    LibraryState& state = state_of(kind.library);
    const HandleModel& model = card().handle(kind.library);
    const int out_of_memory = model.oom_status != 0 ? model.oom_status : kind.out_of_memory;

    const CUresult bound = state.driver.bind(caller);
    if (bound != CUDA_SUCCESS && bound != CUDA_ERROR_OUT_OF_MEMORY) {
        // In a context that a kernel has broken, it is the library's first allocation that fails.
        return bound == card().kernel_fault ? out_of_memory : kind.not_initialised;
    }
    if (model.forced_status != 0) return model.forced_status;
    if (card().needs_jit_cache && !is_jit_cache_usable()) return kind.internal_error;

    const std::scoped_lock lock(state.mutex);
    if (state.has_run_out && !card().recovers) return out_of_memory;
    const ContextState context = state.driver.internals->state_of(nullptr);
    Handle made = {.context_life = context.life, .context = context.context};
    if (const CUresult status = bound != CUDA_SUCCESS ? bound : allocate_handle(state, model, made)) {
        state.has_run_out |= status == CUDA_ERROR_OUT_OF_MEMORY;
        return status == CUDA_ERROR_OUT_OF_MEMORY ? out_of_memory : kind.internal_error;
    }
    static std::atomic<uintptr_t> last_handle = 0x1000;
    *handle = last_handle += 16;
    state.handles[*handle] = made;
    return 0;
}

int destroy_handle(const HandleKind& kind, uintptr_t handle) {
    LibraryState& state = state_of(kind.library);
    const std::scoped_lock lock(state.mutex);
    const auto entry = state.handles.extract(handle);
    if (entry.empty()) return kind.bad_argument;
    // After a reset the address may be somebody else's.
    const Handle& made = entry.mapped();
    if (state.driver.internals->state_of(made.context).life == made.context_life) state.release(made.memory);
    return 0;
}

}  // namespace cuguard::sim
