#include "shim/prevention/reclaim.hpp"

#include <fmt/format.h>

#include "shim/interpose/module.hpp"
#include "shim/session.hpp"
#include "tracer/calls/frameworks.hpp"
#include "tracer/calls/status.hpp"

namespace cuguard::shim {
namespace {

constexpr int invalid_value = 1;

void trim_pools(const Driver& cuda, const Ledger& ledger, int device) {
    // Asking for the default pool makes it, so that is only done where it is in use.
    if (cuda.trim_pool == nullptr || !ledger.gpus[device].uses_pools) return;
    if (uint64_t pool = 0; cuda.default_pool != nullptr && cuda.default_pool(&pool, device) == 0)
        cuda.trim_pool(pool, 0);
    for (const auto& [pool, on] : ledger.pools) {
        if (on == device) cuda.trim_pool(pool, 0);
    }
}

/// PyTorch exports no function that empties its cache. But before its allocator refuses a request, it releases every
/// cached block, so it is asked for a tensor of the whole card's size, through its stable C interface.
class TorchCache {
public:
    explicit TorchCache(const Framework& framework) {
        with_modules([&](Modules modules) {
            bool on_gpu = false;
            for (const Module& module : modules) {
                on_gpu |= module.name().ends_with("/libc10_cuda.so");
                if (auto* level = module.find<int*>("FLAGS_caffe2_log_level")) log_level_ = level;
                if (module.find(framework.empty_cache_symbol) == nullptr) continue;
                empty_strided_ = module.find<decltype(empty_strided_)>(framework.empty_cache_symbol);
                byte_type_ = module.find<int32_t (*)()>("aoti_torch_dtype_uint8");
                cuda_type_ = module.find<int32_t (*)()>("aoti_torch_device_type_cuda");
                delete_tensor_ = module.find<int32_t (*)(void*)>("aoti_torch_delete_tensor_object");
            }
            if (!on_gpu) empty_strided_ = nullptr;
        });
    }

    explicit operator bool() const { return empty_strided_ && byte_type_ && cuda_type_ && delete_tensor_; }

    void empty(int device, uint64_t card_bytes) const {
        const auto size = static_cast<int64_t>(card_bytes);
        const int64_t stride = 1;
        void* tensor = nullptr;
        // It would log the refusal as an out-of-memory error of the user's.
        const int level = log_level_ != nullptr ? std::exchange(*log_level_, fatal_only) : 0;
        if (empty_strided_(1, &size, &stride, byte_type_(), cuda_type_(), device, &tensor) == 0) delete_tensor_(tensor);
        if (log_level_ != nullptr && level != fatal_only) *log_level_ = level;
    }

private:
    static constexpr int fatal_only = 3;

    int32_t (*empty_strided_)(int64_t, const int64_t*, const int64_t*, int32_t, int32_t, int32_t, void**) = nullptr;
    int32_t (*byte_type_)() = nullptr;
    int32_t (*cuda_type_)() = nullptr;
    int32_t (*delete_tensor_)(void*) = nullptr;
    int* log_level_ = nullptr;
};

/// The framework's frees are the program's memory going, so they are recorded, one level inside the create.
void with_recording(const Call& create, auto work) {
    const Nesting nesting = std::exchange(this_thread.nesting, {.depth = static_cast<uint8_t>(create.depth + 1),
                                                                .effect = Effect::create,
                                                                .in_create = true,
                                                                .injected = true});
    this_thread.busy = false;
    work();
    this_thread.busy = true;
    this_thread.nesting = nesting;
}

}  // namespace

int answer_to_reclaiming(Recorder& recorder) {
    // After the first refusal PyTorch releases its cache and asks again. Any other error then ends the request at
    // once, before it is counted as an out-of-memory event and the user's observers are called.
    return std::exchange(recorder.rescue.cache_emptied, true) ? invalid_value : cuda_status::out_of_memory;
}

std::string reclaim(Recorder& recorder, const Invocation& invocation, const Ledger& ledger) {
    const Call& call = invocation.call;
    const int device = call.device();
    const Driver* cuda = driver();
    uint64_t before = 0;
    uint64_t total = 0;
    if (cuda == nullptr || device != call.place.device || cuda->read_memory(before, total) != 0) return {};
    if (static_cast<size_t>(device) >= ledger.gpus.size()) return {};

    const RelaxedCapture relaxed(*cuda);
    std::string done;
    const auto credit = [&](const std::string& action) {
        uint64_t after = 0;
        if (cuda->read_memory(after, total) != 0 || after <= before) return;
        const std::string text =
            fmt::format("{}, which freed {}", action, format_size(after - std::exchange(before, after)));
        recorder.intervene("reclaim", text);
        done += (done.empty() ? "" : ", and ") + text;
    };
    // A context may be made under the allocator's own lock, so only a create can call into a framework.
    const bool for_create = call.info().effect == Effect::create || invocation.outer.in_create;
    for (const Framework& framework : frameworks()) {
        if (framework.empty_cache_symbol.empty() || !for_create || ledger.gpus[device].live_bytes == 0) continue;
        const TorchCache cache(framework);
        if (!cache) continue;
        finish_loads();
        recorder.rescue.cache_emptied = false;
        with_recording(call, [&] {
            cache.empty(device, std::min(total, recorder.session.settings.limit.value_or(Amount{}).of(total)));
        });
        credit(fmt::format("had {} empty its cache", framework.name));
    }
    trim_pools(*cuda, ledger, device);
    credit("trimmed the stream-ordered pools");
    return done;
}

}  // namespace cuguard::shim
