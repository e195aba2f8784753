#include "shim/frameworks/pytorch.hpp"

#include "shim/interpose/loader.hpp"
#include "shim/interpose/module.hpp"
#include "shim/record/thread.hpp"
#include "tracer/calls/frameworks.hpp"
#include "tracer/calls/status.hpp"

namespace cuguard::shim::pytorch {
namespace {

/// The log level at which it does not report the refusal as an out-of-memory error of the user's.
constexpr int fatal_only = 3;

CUGUARD_THREAD_LOCAL bool was_refused_once = false;

const Framework& pytorch() { return framework_named("PyTorch"); }

struct Interface {
    int32_t (*empty_strided)(int64_t, const int64_t*, const int64_t*, int32_t, int32_t, int32_t, void**) = nullptr;
    int32_t (*byte_type)() = nullptr;
    int32_t (*cuda_type)() = nullptr;
    int32_t (*delete_tensor)(void*) = nullptr;
    int* log_level = nullptr;
    bool on_gpu = false;

    bool is_whole() const { return on_gpu && empty_strided && byte_type && cuda_type && delete_tensor; }
};

Interface find_interface() {
    Interface found;
    with_modules([&](Modules modules) {
        for (const Module& module : modules) {
            found.on_gpu |= module.name().ends_with("/libc10_cuda.so");
            if (auto* level = module.find<int*>("FLAGS_caffe2_log_level")) found.log_level = level;
            if (module.find(pytorch().empty_cache_symbol) == nullptr) continue;
            found.empty_strided = module.find<decltype(found.empty_strided)>(pytorch().empty_cache_symbol);
            found.byte_type = module.find<int32_t (*)()>("aoti_torch_dtype_uint8");
            found.cuda_type = module.find<int32_t (*)()>("aoti_torch_device_type_cuda");
            found.delete_tensor = module.find<int32_t (*)(void*)>("aoti_torch_delete_tensor_object");
        }
    });
    return found;
}

void ask_for_tensor(const Interface& torch, int device, uint64_t bytes) {
    const auto size = static_cast<int64_t>(bytes);
    const int64_t stride = 1;
    void* tensor = nullptr;
    const int level = torch.log_level != nullptr ? std::exchange(*torch.log_level, fatal_only) : fatal_only;
    if (torch.empty_strided(1, &size, &stride, torch.byte_type(), torch.cuda_type(), device, &tensor) == 0) {
        torch.delete_tensor(tensor);
    }
    if (level != fatal_only) *torch.log_level = level;
}

}  // namespace

bool is_emptiable_caller(const void* address) {
    // A program asks how much is free from the same place again and again.
    static CUGUARD_THREAD_LOCAL std::pair<const void*, bool> last_answer{};
    if (last_answer.first == address) return last_answer.second;

    bool is_emptiable = false;
    with_modules([&](Modules modules) {
        const Module* caller = module_at(modules, address);
        if (caller == nullptr || framework_of(caller->name()) != &pytorch()) return;
        is_emptiable = std::ranges::any_of(
            modules, [](const Module& module) { return module.find(pytorch().empty_cache_symbol) != nullptr; });
    });
    last_answer = {address, is_emptiable};
    return is_emptiable;
}

bool empty_cache(int device, uint64_t card_bytes, uint8_t depth) {
    const Interface torch = find_interface();
    if (!torch.is_whole()) return false;
    finish_loads();

    const Nesting inside_the_create{
        .depth = static_cast<uint8_t>(depth + 1), .effect = Effect::create, .in_create = true, .injected = true};
    const Nesting usual = std::exchange(this_thread.nesting, inside_the_create);
    was_refused_once = false;
    in_own_work = false;
    ask_for_tensor(torch, device, card_bytes);
    in_own_work = true;
    this_thread.nesting = usual;
    return true;
}

/// After the first refusal PyTorch releases its cache and asks again. Any other error then ends the request at once,
/// before it is counted as an out-of-memory event and the user's observers are called.
int answer_to_request() {
    return std::exchange(was_refused_once, true) ? cuda_status::invalid_value : cuda_status::out_of_memory;
}

}  // namespace cuguard::shim::pytorch
