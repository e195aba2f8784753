// cuDNN 8 and 9 are a front that finds each function again in a sub-library, with dlopen and dlsym.
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>

#include "tools/sim/libraries/cudnn.hpp"

namespace cuguard::sim {
namespace {

void* load(const char* name) {
    void* library = dlopen(name, RTLD_LAZY);
    if (library == nullptr) {
        fprintf(stderr, "Could not load library %s. Error: %s\n", name, dlerror());
        abort();
    }
    return library;
}

void* find(const char* name) {
    static void* const library = load(release.major < 9 ? "libcudnn_ops_infer.so.8" : "libcudnn_graph.so.9");
    return dlsym(library, name);
}

}  // namespace

void load_convolutions() {
    [[maybe_unused]] static void* const library =
        load(release.major < 9 ? "libcudnn_cnn_infer.so.8" : "libcudnn_cnn.so.9");
}

}  // namespace cuguard::sim

#define DISPATCH(name, ...)                                                                 \
    static const auto inner = reinterpret_cast<decltype(&name)>(cuguard::sim::find(#name)); \
    return inner(__VA_ARGS__)

SIM_API cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) { DISPATCH(cudnnCreate, handle); }
SIM_API cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) { DISPATCH(cudnnDestroy, handle); }
SIM_API size_t cudnnGetVersion() { DISPATCH(cudnnGetVersion); }
SIM_API size_t cudnnGetCudartVersion() { DISPATCH(cudnnGetCudartVersion); }
SIM_API size_t cudnnGetMaxDeviceVersion() { DISPATCH(cudnnGetMaxDeviceVersion); }
SIM_API cudnnStatus_t cudnnGetProperty(libraryPropertyType type, int* value) {
    DISPATCH(cudnnGetProperty, type, value);
}
SIM_API void cudnnGetLastErrorString(char* message, size_t room) { DISPATCH(cudnnGetLastErrorString, message, room); }
