#include "tracer/calls/frameworks.hpp"

#include <algorithm>

#include "tracer/base/text.hpp"

namespace cuguard {
namespace {

constexpr Framework table[] = {
    {.name = "TensorFlow",
     .modules = "/libtensorflow /_pywrap_tensorflow -packages/tensorflow/",
     .variable = "TF_FORCE_GPU_ALLOW_GROWTH",
     .growing = "true",
     .fixed = "false",
     .rejects_older_cudnn = true},
    {.name = "JAX",
     .modules = "/xla_cuda_plugin -packages/jaxlib/ -packages/jax/ /jax_plugins/ /pjrt_c_api_gpu_plugin",
     .variable = "XLA_PYTHON_CLIENT_PREALLOCATE",
     .growing = "false False 0",
     .fixed = "true True TRUE 1 yes on",
     .rejects_older_cudnn = true},
    {.name = "Paddle",
     .modules = "/libpaddle /libphi /core_avx.so -packages/paddle/",
     .variable = "FLAGS_allocator_strategy",
     .growing = "auto_growth",
     .fixed = "naive_best_fit thread_local"},
    {.name = "PyTorch",
     .modules = "/libtorch /libc10 -packages/torch/",
     .empty_cache_hint = "torch.cuda.empty_cache()",
     .empty_cache_symbol = "aoti_torch_empty_strided"},
    {.name = "CuPy",
     .modules = "-packages/cupy/ /cupy_backends/",
     .empty_cache_hint = "cupy.get_default_memory_pool().free_all_blocks()"},
    {.name = "ONNX Runtime", .modules = "/libonnxruntime /onnxruntime_pybind11_state"},
    {.name = "MXNet", .modules = "/libmxnet"},
};

}  // namespace

bool Framework::grows_with(std::string_view value) const { return is_one_of(value, growing); }
bool Framework::honours(std::string_view value) const { return grows_with(value) || is_one_of(value, fixed); }

std::span<const Framework> frameworks() { return table; }

const Framework& framework_named(std::string_view name) { return *std::ranges::find(table, name, &Framework::name); }

const Framework* framework_of(std::string_view module_path) {
    for (const Framework& framework : table) {
        const auto in_path = [&](std::string_view part) { return contains(module_path, part); };
        if (std::ranges::any_of(split(framework.modules, " "), in_path)) return &framework;
    }
    return nullptr;
}

}  // namespace cuguard
