// Uses a GPU the way TensorFlow does, in miniature: it takes a pool of nearly all free memory, and only then asks cuDNN
// for a handle. It needs a driver and cuDNN, real or simulated, but is linked to neither.
#include <cuda.h>
#include <cudnn.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <string_view>

namespace {

constexpr size_t MiB = size_t{1} << 20;
constexpr size_t model_bytes = 200 * MiB;

[[noreturn]] void fail(const char* what, const char* why) {
    fprintf(stderr, "%s: %s\n", what, why);
    exit(1);
}

void* load(std::initializer_list<const char*> names) {
    for (const char* name : names) {
        if (void* library = dlopen(name, RTLD_NOW | RTLD_LOCAL)) return library;
    }
    fail("Could not load dynamic library", dlerror());
}

template <class Function>
Function* find(void* library, const char* name) {
    void* function = dlsym(library, name);
    if (function == nullptr) fail("Could not find symbol", name);
    return reinterpret_cast<Function*>(function);
}

#define FIND(library, name) find<decltype(name)>(library, #name)

void check(void* driver, CUresult status, const char* what) {
    if (status == CUDA_SUCCESS) return;
    const char* name = "unknown error";
    FIND(driver, cuGetErrorName)(status, &name);
    fail(what, name);
}

/// What TensorFlow 2.14 leaves outside its pool.
size_t reserve_for(size_t free, int compute_major) {
    if (free < 2048 * MiB) return 225 * MiB;
    return (compute_major <= 6 ? 500 : compute_major == 7 ? 1050 : compute_major == 8 ? 1536 : 1800) * MiB;
}

/// Like TensorFlow, this takes no other spelling.
bool grows_on_demand() {
    const char* value = getenv("TF_FORCE_GPU_ALLOW_GROWTH");
    return value != nullptr && std::string_view(value) == "true";
}

/// Makes a context, and returns how large the pool may become.
size_t open_device(void* driver) {
    CUcontext context = nullptr;
    size_t free = 0;
    size_t total = 0;
    int major = 0;
    check(driver, FIND(driver, cuInit)(0), "failed call to cuInit");
    check(driver, FIND(driver, cuDevicePrimaryCtxRetain)(&context, 0), "failed to make a context");
    check(driver, FIND(driver, cuCtxSetCurrent)(context), "failed to set the context");
    check(driver, FIND(driver, cuMemGetInfo_v2)(&free, &total), "failed to query memory");
    check(driver, FIND(driver, cuDeviceGetAttribute)(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0),
          "failed to query the device");
    const size_t reserve = reserve_for(free, major);
    return reserve < free ? free - reserve : free;
}

/// Allocates regions until the model fits: all of `limit` at once, or doubling from 2 MiB. Returns their sum.
size_t fill_pool(void* driver, size_t limit) {
    if (limit < model_bytes) fail("OOM when allocating the model", "the pool is too small");
    size_t pool = 0;
    for (size_t region = grows_on_demand() ? 2 * MiB : limit; pool < model_bytes; region *= 2) {
        CUdeviceptr address = 0;
        if (region > limit - pool) region = limit - pool;
        check(driver, FIND(driver, cuMemAlloc_v2)(&address, region), "failed to allocate the pool");
        pool += region;
    }
    return pool;
}

}  // namespace

int main() {
    setvbuf(stdout, nullptr, _IOLBF, 0);
    void* driver = load({"libcuda.so.1"});
    printf("The pool holds %zu MiB for a model of %zu MiB.\n", fill_pool(driver, open_device(driver)) / MiB,
           model_bytes / MiB);

    void* cudnn = load({"libcudnn.so.9", "libcudnn.so.8", "libcudnn.so.7"});
    cudnnHandle_t handle = nullptr;
    if (const cudnnStatus_t status = FIND(cudnn, cudnnCreate)(&handle)) {
        fail("Could not create cudnn handle", FIND(cudnn, cudnnGetErrorString)(status));
    }
    puts("The model trains.");
    FIND(cudnn, cudnnDestroy)(handle);
}
