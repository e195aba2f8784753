#include "shim/cuda/driver.hpp"

#include <memory>

#include "shim/interpose/handed_out.hpp"
#include "shim/interpose/list_use.hpp"
#include "shim/interpose/module.hpp"
#include "tracer/calls/libraries.hpp"
#include "tracer/host/device.hpp"

namespace cuguard::shim {
namespace {

template <class Function>
void load(Function& function, const Module& module, std::initializer_list<std::string_view> names) {
    function = nullptr;
    for (const std::string_view name : names) {
        if (function == nullptr) function = module.find<Function>(name);
    }
}

/// By its soname. Frameworks export stubs of the same functions, and calling those would load the driver.
bool is_driver(const Module& module) {
    return is_driver_library(module.soname().empty() ? module.name() : module.soname());
}

/// Other threads may still be using the one that is known, so it is kept if it is the same, and else never freed.
Driver* driver_of(const Module& module) {
    Driver* known = known_driver;
    const Driver loaded(module);
    if (known != nullptr && known->address == loaded.address && known->memory_info == loaded.memory_info) return known;
    return std::make_unique<Driver>(module).release();
}

}  // namespace

Driver::Driver(const Module& module) : address(module.begin()), valid_at(0) {
    load(current_context, module, {"cuCtxGetCurrent"});
    load(current_device, module, {"cuCtxGetDevice"});
    load(memory_info, module, {"cuMemGetInfo_v2"});
    load(exchange_capture_mode, module, {"cuThreadExchangeStreamCaptureMode"});
    load(primary_context_state, module, {"cuDevicePrimaryCtxGetState"});
    load(total_memory, module, {"cuDeviceTotalMem_v2"});
    load(device_name, module, {"cuDeviceGetName"});
    load(device_attribute, module, {"cuDeviceGetAttribute"});
    // Only the second version gives a MIG instance's own UUID.
    load(device_uuid, module, {"cuDeviceGetUuid_v2", "cuDeviceGetUuid"});
    load(default_pool, module, {"cuDeviceGetDefaultMemPool"});
    load(trim_pool, module, {"cuMemPoolTrimTo"});
}

int Driver::read_memory(uint64_t& free, uint64_t& total) const {
    uint64_t context = 0;
    const int status = current_context != nullptr ? current_context(&context) : 0;
    if (status != 0) return status;
    if (memory_info == nullptr || (current_context != nullptr && context == 0)) return -1;
    const RelaxedCapture relaxed(*this);
    return memory_info(&free, &total);
}

std::optional<fact::Device> Driver::describe(int device) const {
    return describe_device({total_memory, device_name, device_attribute, device_uuid}, device);
}

void Driver::trim_pools(int device, std::span<const uint64_t> programs_own) const {
    if (trim_pool == nullptr) return;
    if (uint64_t pool = 0; default_pool != nullptr && default_pool(&pool, device) == 0) trim_pool(pool, 0);
    for (const uint64_t pool : programs_own) trim_pool(pool, 0);
}

bool Driver::primary_context_is_active(int device) const {
    unsigned flags = 0;
    int active = 1;
    return primary_context_state == nullptr || primary_context_state(device, &flags, &active) != 0 || active != 0;
}

const Driver* find_driver() noexcept {
    // There is no use in looking again until a function has been handed out or a module has gone.
    static constinit std::atomic<uint64_t> absent_at = 0;
    const uint32_t now = unloads;
    const uint64_t stamp = uint64_t{functions_noticed()} << 32 | now;
    if (stamp == absent_at) return nullptr;

    const ListUse use;
    if (use.would_wait()) return known_driver;

    Driver* found = nullptr;
    aside([&] {
        with_modules([&](Modules modules) {
            const auto module =
                std::ranges::find_if(modules, [](const Module& each) { return is_driver(each) && is_in_use(each); });
            if (module != modules.end()) {
                found = driver_of(*module);
                found->valid_at = now;
            }
            known_driver = found;
        });
        if (found == nullptr) absent_at = stamp;
    });
    return found;
}

std::optional<uint64_t> free_memory() {
    const Driver* cuda = driver();
    uint64_t free = 0;
    uint64_t total = 0;
    if (cuda == nullptr || cuda->read_memory(free, total) != 0) return std::nullopt;
    return free;
}

RelaxedCapture::RelaxedCapture(const Driver& driver) : exchange_(driver.exchange_capture_mode) {
    if (exchange_ != nullptr && exchange_(&mode_) != 0) exchange_ = nullptr;
}

RelaxedCapture::~RelaxedCapture() {
    if (exchange_ != nullptr) exchange_(&mode_);
}

}  // namespace cuguard::shim
