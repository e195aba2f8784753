// The rules that blame the driver. Each table has evidence for its cause, and then evidence that only looks like it.
#include <catch2/catch_test_macros.hpp>

#include "tests/unit/scene.hpp"

namespace cuguard::test {
namespace {

using enum CallId;

/// cuDNN reports every failure to start in the same way.
Scene cudnn_cannot_start(int init_status) {
    Scene scene = Scene().without_context();
    if (init_status != 0) scene.inside(cuInit, init_status);
    return scene.fails(cudnnCreate, cudnn9_status::not_initialised);
}

fact::Driver driver(int version, const std::string& path = "/usr/lib/libcuda.so.470.82") {
    return {.path = path, .loaded_as = path, .version = version};
}

TEST_CASE("driver-missing", "[rules]") {
    const fact::Driver absent{.error = "libcuda.so.1: cannot open shared object file"};
    check({
        {"a create",
         cudnn_cannot_start(0).with(absent),
         "driver-missing",
         {"cannot be loaded: libcuda.so.1", "install NVIDIA's driver"}},
        {"the load itself", Scene().cannot_load("libcuda.so.1").with(absent), "driver-missing (likely)"},
        {"a load and then a create", Scene().cannot_load("libcuda.so.1").with(absent).fails_vaguely().with(absent),
         "driver-missing"},
        {"the runtime calls it too old",
         Scene().without_context().fails(cudaGetDeviceCount, cuda_status::driver_too_old).with(absent),
         "driver-missing (likely)"},
        {"in a container",
         cudnn_cannot_start(0).with(absent).with(fact::Machine{.kernel_module = "550.54", .container = true}),
         "driver-missing",
         {"Kernel module 550.54 is loaded", "Podman", "!install NVIDIA"}},
        {"another library is missing too", Scene().cannot_load("libcudnn.so.9").with(absent),
         "library-not-found (likely)"},
        {"libcuda.so was tried before libcuda.so.1", Scene().cannot_load("libcuda.so").with(fact::Load{"libcuda.so.1"}),
         ""},
        {"it loads", cudnn_cannot_start(0).with(driver(12040)), "unknown"},
    });
}

TEST_CASE("stub-driver", "[rules]") {
    const fact::Driver stub{.loaded_as = "/cuda/stubs/libcuda.so.1", .version_status = cuda_status::stub_library};
    check({
        {"cuInit says so",
         cudnn_cannot_start(cuda_status::stub_library),
         "stub-driver",
         {"cuInit returned CUDA_ERROR_STUB_LIBRARY (34)"}},
        {"only the probe finds it", cudnn_cannot_start(0).with(stub), "stub-driver", {"take /cuda/stubs out of"}},
        {"the runtime calls it too old",
         Scene().without_context().fails(cudaGetDeviceCount, cuda_status::driver_too_old).with(stub),
         "stub-driver (likely)"},
        {"a real driver in a directory of that name", cudnn_cannot_start(0).with(driver(12040, "/stubs/libcuda.so.1")),
         "unknown"},
    });
}

TEST_CASE("driver-mismatch", "[rules]") {
    const fact::Machine newer_module{.kernel_module = "550.54"};
    check({
        {"after an upgrade",
         cudnn_cannot_start(cuda_status::driver_mismatch).with(driver(11040)).with(newer_module),
         "driver-mismatch",
         {"libcuda.so.470.82; the kernel module is 550.54", "reboot"}},
        {"a compat directory",
         cudnn_cannot_start(cuda_status::driver_mismatch).with(driver(12040, "/cuda/compat/libcuda.so.1")),
         "driver-mismatch",
         {"directory /cuda/compat off", "!reboot"}},
        {"compat on a card that lacks it",
         cudnn_cannot_start(cuda_status::compat_unsupported),
         "driver-mismatch",
         {"directory off", "!reboot"}},
        {"the library remembers an earlier failure",
         Scene().without_context().calls(cuInit, cuda_status::driver_mismatch).fails_vaguely(),
         "driver-mismatch (likely)",
         {"!unknown"}},
        {"the versions differ, and CUDA started", Scene().fails_vaguely().with(driver(11040)).with(newer_module),
         "unknown"},
    });
}

TEST_CASE("driver-too-old", "[rules]") {
    const fact::Library for_12{.path = "/pip/libcudnn_graph.so.9", .cuda = 12040};
    const fact::Library for_11{.path = "/conda/libcudnn_ops_infer.so.8", .cuda = 11080};
    const fact::Library cublas_12{.path = "/pip/libcublas.so.12", .cuda = 12000};
    check({
        {"the runtime says so",
         Scene().without_context().fails(cudaGetDeviceCount, cuda_status::driver_too_old),
         "driver-too-old (likely)",
         {"cudaErrorInsufficientDriver", "for an older CUDA"}},
        {"cuDNN says so", Scene().fails(cudnnCreate, cudnn9_status::incompatible_driver), "driver-too-old"},
        {"a newer major version",
         cudnn_cannot_start(0).with(driver(11040)).with(for_12),
         "driver-too-old",
         {"up to 11.4", "built for CUDA 12", "at least 525.60.13", "builds for CUDA 11.4"}},
        {"a newer minor version",
         cudnn_cannot_start(0).with(driver(12000)).with(for_12),
         "unknown",
         {"That usually works"}},
        {"another library is newer", cudnn_cannot_start(0).with(driver(11040)).with(cublas_12), "unknown"},
        {"a copy that fits is loaded too", cudnn_cannot_start(0).with(driver(11040)).with(for_12).with(for_11),
         "unknown"},
        {"it ran, and ran out of memory",
         Scene()
             .allocates(5600 * MiB)
             .inside(cuMemAlloc_v2, cuda_status::out_of_memory, GiB)
             .fails_vaguely()
             .with(driver(11040))
             .with(for_12),
         "pool-preallocation"},
    });
}

TEST_CASE("driver-wedged", "[rules]") {
    check({
        {"after a suspend", cudnn_cannot_start(cuda_status::unknown), "driver-wedged", {"rmmod nvidia_uvm"}},
        {"no fabric manager",
         cudnn_cannot_start(cuda_status::system_not_ready),
         "driver-wedged",
         {"nvidia-fabricmanager"}},
        {"the same status once CUDA has started", Scene().calls(cuInit).fails(cuMemAlloc_v2, cuda_status::unknown, MiB),
         "unknown"},
        {"another status from cuInit", cudnn_cannot_start(cuda_status::invalid_value), "unknown", {"cuInit returned"}},
    });
}

TEST_CASE("no-device", "[rules]") {
    const auto sees_none = [] { return cudnn_cannot_start(cuda_status::no_device); };
    const std::string visible = "CUDA_VISIBLE_DEVICES";
    const fact::Machine two_gpus{.kernel_module = "550.54", .gpu_nodes = 2};
    check({
        {"an empty list", sees_none().with_variable(visible, "").with(two_gpus), "no-device", {"hides every GPU"}},
        {"a negative number", sees_none().with_variable(visible, "-1"), "no-device", {"hides every GPU"}},
        {"a GPU that is not there",
         sees_none().with_variable(visible, "2").with(two_gpus),
         "no-device",
         {"has 2 GPUs, numbered from 0"}},
        {"only NVML counts them",
         sees_none().with_variable(visible, "1").with(fact::Nvml{.gpus = 1}),
         "no-device",
         {"has 1 GPU,"}},
        {"no permission",
         sees_none().with(fact::Machine{.gpu_nodes = 1, .denied = "/dev/nvidiactl"}),
         "no-device",
         {"may not open /dev/nvidiactl"}},
        {"a container without GPUs",
         sees_none().with(fact::Machine{.container = true}),
         "no-device",
         {"no /dev/nvidia0", "--gpus all"}},
        {"the variable is not to blame",
         sees_none().with_variable(visible, "0").with(fact::Machine{}),
         "no-device",
         {"modprobe", "!CUDA_VISIBLE_DEVICES"}},
        {"a GPU that has fallen off the bus", sees_none().with(two_gpus), "no-device", {"dmesg", "!no /dev/nvidia0"}},
        {"the variable was emptied after CUDA started", Scene().fails_vaguely().with_variable(visible, ""), "unknown"},
    });
}

}  // namespace
}  // namespace cuguard::test
