#include "tools/replay/machine.hpp"

#include <fmt/format.h>

#include <set>

#include "tools/replay/cuda.hpp"
#include "tracer/base/text.hpp"
#include "tracer/calls/status.hpp"
#include "tracer/diagnosis/neighbours.hpp"
#include "tracer/host/device.hpp"
#include "tracer/host/machine.hpp"

namespace cuguard::replaying {
namespace {

std::string uuid_of(int device) {
    int version = 0;
    driver_call("cuDriverGetVersion", &version);
    DeviceQueries ask{};
    ask.total_memory = reinterpret_cast<decltype(ask.total_memory)>(find_function(Api::driver, "cuDeviceTotalMem_v2"));
    // Only the second version gives a MIG instance's own UUID.
    const char* uuid = version >= 11040 ? "cuDeviceGetUuid_v2" : "cuDeviceGetUuid";
    ask.uuid = reinterpret_cast<decltype(ask.uuid)>(find_function(Api::driver, uuid));
    return or_blank(describe_device(ask, device)).uuid;
}

/// A replay fills the card, which could end somebody's job.
void require_idle(int device) {
    const auto [card, holders] = probe_nvml(uuid_of(device), false);
    const std::optional<std::string> why = why_not_idle(card, holders);
    if (!why) return;
    throw InputError(fmt::format("--gpu needs an idle card, and on GPU {} {}; choose another with CUDA_VISIBLE_DEVICES",
                                 device, printable(*why)));
}

}  // namespace

std::vector<std::map<int, int>> choose_gpus(const Recording& recording) {
    std::set<int> used;
    for (const Recorded& process : recording.processes) {
        for (const auto& [device, ordinal] : process.gpus) used.insert(ordinal);
    }
    const int needed = std::max(static_cast<int>(used.size()), 1);
    if (const int status = driver_call("cuInit", 0U))
        throw InputError(
            fmt::format("--gpu: cuInit returned {}; `cuguard doctor` says why", status_name(Api::driver, status)));
    int count = 0;
    driver_call("cuDeviceGetCount", &count);
    if (count < needed)
        throw InputError(fmt::format("--gpu: the recording used {} GPUs, and there are {} here", needed, count));
    for (int device = 0; device < needed; ++device) require_idle(device);

    std::vector<std::map<int, int>> chosen;
    for (const Recorded& process : recording.processes) {
        for (auto& [device, ordinal] : chosen.emplace_back(process.gpus))
            ordinal = static_cast<int>(std::distance(used.begin(), used.find(ordinal)));
    }
    return chosen;
}

}  // namespace cuguard::replaying
