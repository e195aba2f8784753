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
