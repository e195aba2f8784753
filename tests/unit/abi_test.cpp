// Checks calls.def against NVIDIA's headers. If this file compiles, the table's types are right.

// Has cuda.h declare each variant under its own name.
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#undef __CUDA_API_VERSION_INTERNAL

// Keeps out the C++ overloads of the runtime's functions.
#define __CUDA_RUNTIME_H__
#define DISABLE_CUSOLVER_DEPRECATED

#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>
#include <cufft.h>
#include <curand.h>
#include <cusolverDn.h>
#include <cusolverSp.h>
#include <cusparse.h>
#include <nccl.h>

#include <catch2/catch_test_macros.hpp>

#include "tracer/calls/status.hpp"
#include "tracer/trace/events.hpp"

using namespace cuguard;

// A _ptsz twin has its sibling's type, and the headers declare it only by renaming that.
#define TWIN(name) decltype(name) name##_ptsz
TWIN(cuStreamBeginCaptureToGraph);
TWIN(cuStreamEndCapture);
TWIN(cuMemAllocAsync);
TWIN(cuMemAllocFromPoolAsync);
TWIN(cuMemFreeAsync);
TWIN(cudaMallocAsync);
TWIN(cudaMallocFromPoolAsync);
TWIN(cudaFreeAsync);
TWIN(cuStreamBeginCapture_v2);

namespace {

template <class Ours, class Real>
constexpr bool parameter_matches() {
    using Abi = typename Ours::Abi;
    if constexpr (requires { Ours::extent; }) {
        using Target = std::remove_pointer_t<Real>;
        const bool writable = !Ours::fields[0].output || !std::is_const_v<Target>;
        return std::is_pointer_v<Real> && writable &&
               (std::is_class_v<Target> ? sizeof(Target) >= Ours::extent : sizeof(Target) == Ours::extent);
    } else {
        // A floating-point argument would take the register that carries the target.
        return sizeof(Abi) == sizeof(Real) && std::is_class_v<Abi> == std::is_class_v<Real> &&
               !std::is_floating_point_v<Real>;
    }
}

template <class... Ours, class Status, class... Real>
constexpr bool matches(parameters::Signature<Ours...> /*ours*/, Status (* /*real*/)(Real...)) {
    return sizeof(Status) == sizeof(int) && (parameter_matches<Ours, Real>() && ...);
}

#define CUGUARD_CALL(name, ...) static_assert(matches(SignatureOf<CallId::name>{}, &(name)));
#include "tracer/calls/calls.def"

template <class Parameter>
std::vector<uint64_t> read(const auto& real) {
    std::vector<uint64_t> values(Parameter::fields.size());
    Parameter::read(&real, true, values.data());
    return values;
}

using Values = std::vector<uint64_t>;

}  // namespace

TEST_CASE("structures' members are read from where the headers put them") {
    using namespace parameters;
    CHECK(read<ArrayShape>(CUDA_ARRAY_DESCRIPTOR{1, 2, CU_AD_FORMAT_FLOAT, 4}) == Values{1, 2, 0x20, 4});
    CHECK(read<ArrayShape3D>(CUDA_ARRAY3D_DESCRIPTOR{1, 2, 3, CU_AD_FORMAT_HALF, 4, 5}) == Values{1, 2, 3, 0x10, 4, 5});
    CHECK(read<ChannelFormat>(cudaChannelFormatDesc{8, 16, 24, 32, cudaChannelFormatKindFloat}) ==
          Values{8, 16, 24, 32, 2});
    CHECK(read<PitchedPointer>(cudaPitchedPtr{reinterpret_cast<void*>(16), 512, 3, 4}) == Values{16, 512});
    const CUmemLocation host{CU_MEM_LOCATION_TYPE_HOST_NUMA, 5};
    const auto pinned = CU_MEM_ALLOCATION_TYPE_PINNED;
    CHECK(read<MemoryProperties>(CUmemAllocationProp{pinned, CU_MEM_HANDLE_TYPE_FABRIC, host}) == Values{1, 8, 3, 5});
    CHECK(read<PoolProperties>(CUmemPoolProps{pinned, CU_MEM_HANDLE_TYPE_NONE, host}) == Values{1, 0, 3, 5});
    CHECK(read<PoolProperties>(
              cudaMemPoolProps{cudaMemAllocationTypePinned, cudaMemHandleTypeNone, {cudaMemLocationTypeDevice, 2}}) ==
          Values{1, 0, 1, 2});
}

static_assert(cuda_status::invalid_value == CUDA_ERROR_INVALID_VALUE);
static_assert(cuda_status::out_of_memory == CUDA_ERROR_OUT_OF_MEMORY);
static_assert(cuda_status::not_initialised == CUDA_ERROR_NOT_INITIALIZED);
static_assert(cuda_status::shutting_down == CUDA_ERROR_DEINITIALIZED);
static_assert(cuda_status::stub_library == CUDA_ERROR_STUB_LIBRARY);
static_assert(cuda_status::driver_too_old == cudaErrorInsufficientDriver);
static_assert(cuda_status::device_unavailable == CUDA_ERROR_DEVICE_UNAVAILABLE);
static_assert(cuda_status::no_device == CUDA_ERROR_NO_DEVICE);
static_assert(cuda_status::no_binary_for_gpu == CUDA_ERROR_NO_BINARY_FOR_GPU);
static_assert(cuda_status::system_not_ready == CUDA_ERROR_SYSTEM_NOT_READY);
static_assert(cuda_status::driver_mismatch == CUDA_ERROR_SYSTEM_DRIVER_MISMATCH);
static_assert(cuda_status::compat_unsupported == CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE);
static_assert(cuda_status::capture_unsupported == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
static_assert(cuda_status::capture_invalidated == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
static_assert(cuda_status::capture_unjoined == CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
static_assert(cuda_status::capture_wrong_thread == CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
static_assert(cuda_status::unknown == CUDA_ERROR_UNKNOWN);

static_assert(cudnn9_status::not_initialised == CUDNN_STATUS_NOT_INITIALIZED);
static_assert(cudnn9_status::version_mismatch == CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH);
static_assert(cudnn9_status::sublibrary_loading_failed == CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED);
static_assert(cudnn9_status::incompatible_driver == CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER);
static_assert(cudnn9_status::arch_mismatch == CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH);
static_assert(cudnn9_status::sublibrary_unavailable == CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE);
static_assert(cudnn9_status::internal_error == CUDNN_STATUS_INTERNAL_ERROR);
static_assert(cudnn9_status::host_allocation_failed == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED);
static_assert(cudnn9_status::device_allocation_failed == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED);
static_assert(cudnn9_status::driver_failed == CUDNN_STATUS_EXECUTION_FAILED_CUDA_DRIVER);
static_assert(cudnn9_status::cublas_failed == CUDNN_STATUS_EXECUTION_FAILED_CUBLAS);
static_assert(cudnn9_status::runtime_failed == CUDNN_STATUS_EXECUTION_FAILED_CUDART);

static_assert(cublas_status::not_initialised == CUBLAS_STATUS_NOT_INITIALIZED);
static_assert(cublas_status::alloc_failed == CUBLAS_STATUS_ALLOC_FAILED);
static_assert(cublas_status::arch_mismatch == CUBLAS_STATUS_ARCH_MISMATCH);
static_assert(cublas_status::internal_error == CUBLAS_STATUS_INTERNAL_ERROR);

static_assert(cusolver_status::not_initialised == CUSOLVER_STATUS_NOT_INITIALIZED);
static_assert(cusolver_status::alloc_failed == CUSOLVER_STATUS_ALLOC_FAILED);
static_assert(cusolver_status::arch_mismatch == CUSOLVER_STATUS_ARCH_MISMATCH);
static_assert(cusolver_status::internal_error == CUSOLVER_STATUS_INTERNAL_ERROR);

static_assert(cusolver_status::not_initialised == CUSPARSE_STATUS_NOT_INITIALIZED);
static_assert(cusolver_status::alloc_failed == CUSPARSE_STATUS_ALLOC_FAILED);
static_assert(cusolver_status::arch_mismatch == CUSPARSE_STATUS_ARCH_MISMATCH);
static_assert(cusolver_status::internal_error == CUSPARSE_STATUS_INTERNAL_ERROR);

static_assert(cufft_status::alloc_failed == CUFFT_ALLOC_FAILED);
static_assert(cufft_status::internal_error == CUFFT_INTERNAL_ERROR);
static_assert(cufft_status::setup_failed == CUFFT_SETUP_FAILED);

static_assert(curand_status::not_initialised == CURAND_STATUS_NOT_INITIALIZED);
static_assert(curand_status::allocation_failed == CURAND_STATUS_ALLOCATION_FAILED);
static_assert(curand_status::initialisation_failed == CURAND_STATUS_INITIALIZATION_FAILED);
static_assert(curand_status::internal_error == CURAND_STATUS_INTERNAL_ERROR);

static_assert(nccl_status::unhandled_cuda_error == ncclUnhandledCudaError);

TEST_CASE("statuses mean what the headers say") {
    CHECK(means_out_of_memory(Api::driver, CUDA_ERROR_OUT_OF_MEMORY));
    CHECK(means_out_of_memory(Api::runtime, cudaErrorMemoryAllocation));
    CHECK(means_out_of_memory(Api::cudnn, CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED));
    CHECK_FALSE(may_mean_out_of_memory(Api::cudnn, CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED));
    CHECK(means_out_of_memory(Api::cublas, CUBLAS_STATUS_ALLOC_FAILED));
    CHECK(means_out_of_memory(Api::cusolver, CUSOLVER_STATUS_ALLOC_FAILED));
    CHECK(means_out_of_memory(Api::cusparse, CUSPARSE_STATUS_ALLOC_FAILED));
    CHECK(means_out_of_memory(Api::cufft, CUFFT_ALLOC_FAILED));
    CHECK(means_out_of_memory(Api::curand, CURAND_STATUS_ALLOCATION_FAILED));
    CHECK(not_initialised_status(Api::cufft) == CUFFT_SETUP_FAILED);
    CHECK(not_initialised_status(Api::curand) == CURAND_STATUS_NOT_INITIALIZED);
    CHECK(is_sticky(CUDA_ERROR_ILLEGAL_ADDRESS));
    CHECK(ends_capture(CUDA_ERROR_STREAM_CAPTURE_UNJOINED));
    CHECK(status_name(Api::cudnn, 4) == status_name(Api::cudnn, CUDNN_STATUS_INTERNAL_ERROR));
    CHECK(status_name(Api::cublaslt, CUBLAS_STATUS_ALLOC_FAILED) == "CUBLAS_STATUS_ALLOC_FAILED");
    CHECK(status_name(Api::nccl, ncclUnhandledCudaError) == "ncclUnhandledCudaError");
    CHECK(status_name(Api::driver, 12345) == "status 12345");
}

TEST_CASE("every name is found, and no other") {
    for (size_t id = 0; id < call_count; ++id) CHECK(find_call(call_table[id].name) == static_cast<CallId>(id));
    for (const char* name : {"", "cu", "cuMemAlloc", "cudaMalloc_v2", "cuLaunchKernel"}) CHECK_FALSE(find_call(name));
}
