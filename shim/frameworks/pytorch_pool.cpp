// PyTorch's caching allocator tells the profiler of every tensor, whether or not one is listening. It does so through
// two functions that libc10_cuda.so imports, so those imports are pointed here. Both are called under the allocator's
// lock.
#include "shim/frameworks/pool_hooks.hpp"
#include "tracer/base/text.hpp"

namespace cuguard::shim {
namespace {

/// c10::Device, which is passed by value.
struct Device {
    int8_t type;
    int8_t index;
};

using ReportUsage = void(void* address, int64_t bytes, size_t allocated, size_t reserved, Device device);
using ReportRefusal = void(int64_t bytes, size_t allocated, size_t reserved, Device device);

constexpr std::string_view usage_name = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE";
constexpr std::string_view refusal_name = "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE";
constexpr std::string_view task_id_name = "_ZN5torch8autograd25get_current_graph_task_idEv";

constinit ReportUsage* report_usage = nullptr;
constinit ReportRefusal* report_refusal = nullptr;
constinit std::atomic<int (*)()> current_task_id = nullptr;

TensorRequest request_for(Device device, int64_t bytes, size_t reserved) {
    return {{PoolKind::pytorch, device.index}, static_cast<uint64_t>(bytes), reserved, is_in_backward_pass()};
}

void on_usage(void* tensor, int64_t bytes, size_t allocated, size_t reserved, Device device) {
    tell_pool_watch([&](PoolWatch& watch, Recorder& recorder) {
        const auto address = reinterpret_cast<uintptr_t>(tensor);
        if (bytes > 0) {
            watch.granted(recorder, request_for(device, bytes, reserved), address);
        } else {
            watch.released(recorder, {PoolKind::pytorch, device.index}, address);
        }
    });
    report_usage(tensor, bytes, allocated, reserved, device);
}

void on_refusal(int64_t bytes, size_t allocated, size_t reserved, Device device) {
    // cuguard's own impossible request, which makes PyTorch empty its cache, is no failure.
    if (!this_thread.nesting.injected) {
        tell_pool_watch([&](PoolWatch& watch, Recorder& recorder) {
            watch.refused(recorder, request_for(device, bytes, reserved));
        });
    }
    report_refusal(bytes, allocated, reserved, device);
}

void hook_allocator(Modules all, const Module& allocator) {
    const std::vector<Import> imports =
        allocator.imports([](const char* name) { return name == usage_name || name == refusal_name; });
    const auto usage = std::ranges::find(imports, usage_name, &Import::name);
    const auto refusal = std::ranges::find(imports, refusal_name, &Import::name);
    if (usage == imports.end() || refusal == imports.end()) return;

    void* real_usage = target_of(all, allocator, *usage);
    void* real_refusal = target_of(all, allocator, *refusal);
    if (real_usage == nullptr || real_refusal == nullptr || real_usage == reinterpret_cast<void*>(on_usage)) return;
    // A second copy of PyTorch would need hooks of its own.
    if (report_usage != nullptr && report_usage != real_usage) return;

    report_usage = reinterpret_cast<ReportUsage*>(real_usage);
    report_refusal = reinterpret_cast<ReportRefusal*>(real_refusal);
    for (const Import& import : imports) {
        allocator.redirect(import.slot, import.name == usage_name ? reinterpret_cast<void*>(on_usage)
                                                                  : reinterpret_cast<void*>(on_refusal));
    }
}

}  // namespace

bool is_in_backward_pass() {
    int (*const task_id)() = current_task_id.load(std::memory_order_relaxed);
    return task_id != nullptr && task_id() >= 0;
}

void hook_pytorch_pool(Modules all, const Module& module) {
    const std::string_view name = file_name(module.name());
    if (name.starts_with("libc10_cuda")) hook_allocator(all, module);
    if (name.starts_with("libtorch_cpu") && current_task_id == nullptr)
        current_task_id = module.find<int (*)()>(task_id_name);
}

}  // namespace cuguard::shim
