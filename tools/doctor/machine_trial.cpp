// The machine's own trial. It only makes the calls: the shim measures them, and explains those that fail.
#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/ranges.h>
#include <link.h>
#include <unistd.h>

#include "tools/doctor/trial.hpp"
#include "tracer/base/text.hpp"
#include "tracer/calls/libraries.hpp"
#include "tracer/host/device.hpp"
#include "tracer/host/machine.hpp"

namespace cuguard {
namespace {

void tell_note(const Note& note) {
    std::string line = note.topic;
    for (const auto& [key, value] : note.fields) line += fmt::format("\t{}\t{}", key, printable(value));
    line += '\n';
    const char* path = environment_value(facts_variable);
    const Descriptor file(open(path != nullptr ? path : "/dev/stdout", O_WRONLY | O_CREAT | O_APPEND, 0600));
    std::ignore = write(file.get(), line.data(), line.size());
}

void tell(const Fact auto& fact) { tell_note(to_note(fact)); }

void tell_libraries() {
    const auto each = [](dl_phdr_info* module, size_t /*size*/, void* /*data*/) {
        if (gpu_library(module->dlpi_name)) tell(trial_fact::Loaded{real_path(module->dlpi_name)});
        return 0;
    };
    dl_iterate_phdr(each, nullptr);
}

/// Returns the function's status, or -1 if there is no such function.
template <class... Arguments>
int call(void* library, const char* name, Arguments... arguments) {
    const auto function = library != nullptr ? reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name)) : nullptr;
    return function != nullptr ? function(arguments...) : -1;
}

/// The newest that the driver can run. Failing that any other, since one that it cannot run is still worth a verdict.
void* load(Api api, int driver_version) {
    // Whether the driver can run a cuDNN does not show in its name.
    std::vector<std::string> names;
    if (info(api).follows_cuda) names = sonames(api, cuda_major(driver_version));
    for (const std::string& name : sonames(api)) {
        if (std::ranges::count(names, name) == 0) names.push_back(name);
    }
    for (const std::string& name : names) {
        if (void* library = dlopen(name.c_str(), RTLD_NOW)) return library;
        // The shim takes note of a failed load when the program asks about it.
        dlerror();
    }
    return nullptr;
}

void tell_gpu(void* cuda, int device) {
    DeviceQueries queries{};
    const auto find = [&]<class Function>(Function& function, const char* name) {
        if (function == nullptr) function = reinterpret_cast<Function>(dlsym(cuda, name));
    };
    find(queries.total_memory, "cuDeviceTotalMem_v2");
    find(queries.name, "cuDeviceGetName");
    find(queries.attribute, "cuDeviceGetAttribute");
    find(queries.uuid, "cuDeviceGetUuid_v2");
    find(queries.uuid, "cuDeviceGetUuid");
    const auto gpu = describe_device(queries, device);
    if (!gpu) return;
    tell(*gpu);
    const Occupancy occupancy = probe_nvml(gpu->uuid, false);
    tell(occupancy.card);
    for (const fact::Holder& holder : occupancy.holders) tell(holder);
}

/// Only the first GPU gets a context: the others may be full of other people's jobs.
bool open_first_gpu(void* cuda) {
    int count = 0;
    if (call(cuda, "cuInit", 0) != 0 || call(cuda, "cuDeviceGetCount", &count) != 0) return false;
    for (int device = 0; device < count; ++device) tell_gpu(cuda, device);
    void* context = nullptr;
    size_t free = 0;
    size_t total = 0;
    return call(cuda, "cuDevicePrimaryCtxRetain", &context, 0) == 0 && call(cuda, "cuCtxSetCurrent", context) == 0 &&
           call(cuda, "cuMemGetInfo_v2", &free, &total) == 0;
}

void check_cudnn_parts(void* cudnn) {
    for (const char* function : cudnn_checks) {
        if (call(cudnn, function) > 0) tell(trial_fact::Mismatch{function});
        tell_libraries();
    }
}

bool make_handles(bool has_context, int driver_version) {
    void* cublas = load(Api::cublas, driver_version);
    void* cudnn = load(Api::cudnn, driver_version);
    tell_libraries();

    void* handle = nullptr;
    const bool has_cublas = has_context && call(cublas, "cublasCreate_v2", &handle) == 0;
    const bool has_cudnn = has_context && call(cudnn, "cudnnCreate", &handle) == 0;
    if (has_cublas && has_cudnn) tell(trial_fact::Ready{});
    check_cudnn_parts(cudnn);
    // After the other library's handle, a failed load counts as one that the program shrugged off.
    if (cublas == nullptr) load(Api::cublas, driver_version);
    if (cudnn == nullptr) load(Api::cudnn, driver_version);
    return has_cublas && has_cudnn;
}

}  // namespace

void try_machine(bool with_handles) {
    void* cuda = load(Api::driver, 0);
    int version = 0;
    if (call(cuda, "cuDriverGetVersion", &version) == 0) tell(trial_fact::Driver{cuda_version_text(version)});
    tell_libraries();
    const bool has_context = open_first_gpu(cuda);
    if (has_context && !with_handles) tell(trial_fact::Ready{});
    std::exit((with_handles ? make_handles(has_context, version) : has_context) ? 0 : 1);
}

}  // namespace cuguard
