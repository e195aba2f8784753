#include "tracer/host/device.hpp"

#include <fmt/format.h>

namespace cuguard {
namespace {

// CUdevice_attribute
constexpr int compute_mode = 20;
constexpr int capability_major = 75;
constexpr int capability_minor = 76;

}  // namespace

std::optional<fact::Device> describe_device(const DeviceQueries& ask, int device) {
    uint64_t total = 0;
    if (ask.total_memory == nullptr || ask.total_memory(&total, device) != 0) return std::nullopt;
    fact::Device gpu{.device = device, .total = total};
    if (char name[256] = {}; ask.name != nullptr && ask.name(name, sizeof name - 1, device) == 0) gpu.name = name;
    const auto attribute = [&](int which) {
        int value = 0;
        return ask.attribute != nullptr && ask.attribute(&value, which, device) == 0 ? value : 0;
    };
    gpu.capability = attribute(capability_major) * 10 + attribute(capability_minor);
    gpu.compute_mode = attribute(compute_mode);
    if (uint8_t bytes[16] = {}; ask.uuid != nullptr && ask.uuid(bytes, device) == 0) {
        for (size_t i = 0; i < sizeof bytes; ++i)
            gpu.uuid += fmt::format("{}{:02x}", i >= 4 && i <= 10 && i % 2 == 0 ? "-" : "", bytes[i]);
    }
    return gpu;
}

}  // namespace cuguard
