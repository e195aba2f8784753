#include "tracer/calls/apis.hpp"

#include <algorithm>

#include "tracer/base/text.hpp"

namespace cuguard {
namespace {

constexpr ApiInfo table[api_count] = {
    {
        .api = Api::driver,
        .display_name = "the driver",
        .stem = "libcuda",
        .soname_versions = {"1", "1", "1", "1"},
        .not_initialised = cuda_status::not_initialised,
        .out_of_memory = {cuda_status::out_of_memory},
        .gpu_unsupported = {cuda_status::no_binary_for_gpu},
    },
    {
        .api = Api::runtime,
        .display_name = "the runtime",
        .stem = "libcudart",
        .soname_versions = {"10.2 10.1 10.0", "11.0", "12", "13"},
        .follows_cuda = true,
        .not_initialised = cuda_status::not_initialised,
        .out_of_memory = {cuda_status::out_of_memory},
        .gpu_unsupported = {cuda_status::no_binary_for_gpu},
    },
    {
        .api = Api::cudnn,
        .display_name = "cuDNN",
        .stem = "libcudnn",
        .soname_versions = {"8 7", "8 9", "9 8", "9"},
        .not_initialised = cudnn9_status::not_initialised,
        .out_of_memory = {cudnn8_status::alloc_failed, cudnn9_status::device_allocation_failed},
        .may_be_memory = {cudnn8_status::not_initialised, cudnn8_status::internal_error, cudnn9_status::not_initialised,
                          cudnn9_status::internal_error, cudnn9_status::driver_failed, cudnn9_status::cublas_failed,
                          cudnn9_status::runtime_failed},
        .gpu_unsupported = {cudnn8_status::arch_mismatch, cudnn9_status::arch_mismatch},
    },
    {
        .api = Api::cublas,
        .display_name = "cuBLAS",
        .stem = "libcublas",
        .soname_versions = {"10 10.0", "11", "12", "13"},
        .follows_cuda = true,
        .not_initialised = cublas_status::not_initialised,
        .out_of_memory = {cublas_status::alloc_failed},
        .may_be_memory = {cublas_status::not_initialised, cublas_status::internal_error},
        .gpu_unsupported = {cublas_status::arch_mismatch},
    },
    {
        .api = Api::cublaslt,
        .display_name = "cuBLASLt",
        .stem = "libcublasLt",
        .soname_versions = {"10", "11", "12", "13"},
        .follows_cuda = true,
        .not_initialised = cublas_status::not_initialised,
        .out_of_memory = {cublas_status::alloc_failed},
        .may_be_memory = {cublas_status::not_initialised, cublas_status::internal_error},
        .gpu_unsupported = {cublas_status::arch_mismatch},
    },
    {
        .api = Api::cusolver,
        .display_name = "cuSOLVER",
        .stem = "libcusolver",
        .soname_versions = {"10 10.0", "11 10", "11", "12"},
        .not_initialised = cusolver_status::not_initialised,
        .out_of_memory = {cusolver_status::alloc_failed},
        .may_be_memory = {cusolver_status::not_initialised, cusolver_status::internal_error},
        .gpu_unsupported = {cusolver_status::arch_mismatch},
    },
    {
        .api = Api::cusparse,
        .display_name = "cuSPARSE",
        .stem = "libcusparse",
        .soname_versions = {"10 10.0", "11", "12", "12"},
        .not_initialised = cusolver_status::not_initialised,
        .out_of_memory = {cusolver_status::alloc_failed},
        .may_be_memory = {cusolver_status::not_initialised, cusolver_status::internal_error},
        .gpu_unsupported = {cusolver_status::arch_mismatch},
    },
    {
        .api = Api::cufft,
        .display_name = "cuFFT",
        .stem = "libcufft",
        .soname_versions = {"10 10.0", "10", "11", "12"},
        .not_initialised = cufft_status::setup_failed,
        .out_of_memory = {cufft_status::alloc_failed},
        .may_be_memory = {cufft_status::internal_error, cufft_status::setup_failed},
    },
    {
        .api = Api::curand,
        .display_name = "cuRAND",
        .stem = "libcurand",
        .soname_versions = {"10 10.0", "10", "10", "10"},
        .not_initialised = curand_status::not_initialised,
        .out_of_memory = {curand_status::allocation_failed},
        .may_be_memory = {curand_status::initialisation_failed, curand_status::internal_error},
    },
    {
        // NCCL has one code for every failure of CUDA.
        .api = Api::nccl,
        .display_name = "NCCL",
        .stem = "libnccl",
        .soname_versions = {"2", "2", "2", "2"},
        .not_initialised = nccl_status::unhandled_cuda_error,
        .may_be_memory = {nccl_status::unhandled_cuda_error},
    },
};

constexpr bool is_in_its_place(const ApiInfo& row) { return &row == &table[static_cast<size_t>(row.api)]; }
static_assert(std::ranges::all_of(table, is_in_its_place), "every Api needs a row, in the enumeration's order");

}  // namespace

bool Statuses::contains(int status) const { return status != 0 && std::ranges::count(codes, status) > 0; }

const ApiInfo& info(Api api) { return table[static_cast<size_t>(api)]; }

std::string_view display_name(Api api) { return info(api).display_name; }
std::string_view library_stem(Api api) { return info(api).stem; }

std::vector<std::string> sonames(Api api, int newest, int oldest) {
    std::vector<std::string> names;
    for (int cuda = std::min(newest, newest_cuda); cuda >= std::max(oldest, oldest_cuda); --cuda) {
        for (const std::string_view version : split(info(api).soname_versions[cuda - oldest_cuda], " ")) {
            std::string name = std::string(library_stem(api)).append(".so.").append(version);
            if (std::ranges::count(names, name) == 0) names.push_back(std::move(name));
        }
    }
    return names;
}

}  // namespace cuguard
