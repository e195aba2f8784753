// The APIs that calls.def has calls of: what each is called, which library has it, and what its status codes mean.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace cuguard {

/// A value is kept in checkpoints, so add at the end.
enum class Api : uint8_t { driver, runtime, cudnn, cublas, cublaslt, cusolver, cusparse, cufft, curand, nccl };
constexpr size_t api_count = static_cast<size_t>(Api::nccl) + 1;

// The codes that cuguard has a use for. tests/unit/abi_test.cpp checks all but cuDNN 8's against NVIDIA's headers.

/// The driver and, since CUDA 10.1, the runtime share these.
namespace cuda_status {
constexpr int invalid_value = 1;
constexpr int out_of_memory = 2;
constexpr int not_initialised = 3;
constexpr int shutting_down = 4;
constexpr int stub_library = 34;
constexpr int driver_too_old = 35;
constexpr int device_unavailable = 46;
constexpr int no_device = 100;
constexpr int no_binary_for_gpu = 209;
constexpr int system_not_ready = 802;
constexpr int driver_mismatch = 803;
constexpr int compat_unsupported = 804;
constexpr int capture_unsupported = 900;  ///< the first of those that come from a stream capture
constexpr int capture_invalidated = 901;
constexpr int capture_unjoined = 904;
constexpr int capture_wrong_thread = 908;  ///< the last of them
constexpr int unknown = 999;
}  // namespace cuda_status

/// cuDNN 7 and 8.
namespace cudnn8_status {
constexpr int not_initialised = 1;
constexpr int alloc_failed = 2;
constexpr int internal_error = 4;
constexpr int arch_mismatch = 6;
constexpr int version_mismatch = 14;
}  // namespace cudnn8_status

/// cuDNN 9, whose codes start above those of the earlier releases.
namespace cudnn9_status {
constexpr int not_initialised = 1001;
constexpr int version_mismatch = 1002;
constexpr int sublibrary_loading_failed = 1008;
constexpr int incompatible_driver = 3005;
constexpr int arch_mismatch = 3007;
constexpr int sublibrary_unavailable = 3009;
constexpr int internal_error = 4000;
constexpr int host_allocation_failed = 4003;
constexpr int device_allocation_failed = 4004;
constexpr int driver_failed = 5001;
constexpr int cublas_failed = 5002;
constexpr int runtime_failed = 5003;
}  // namespace cudnn9_status

/// cuBLAS and cuBLASLt.
namespace cublas_status {
constexpr int not_initialised = 1;
constexpr int alloc_failed = 3;
constexpr int arch_mismatch = 8;
constexpr int internal_error = 14;
}  // namespace cublas_status

/// cuSOLVER and cuSPARSE.
namespace cusolver_status {
constexpr int not_initialised = 1;
constexpr int alloc_failed = 2;
constexpr int arch_mismatch = 4;
constexpr int internal_error = 7;
}  // namespace cusolver_status

namespace cufft_status {
constexpr int alloc_failed = 2;
constexpr int internal_error = 5;
constexpr int setup_failed = 7;
}  // namespace cufft_status

namespace curand_status {
constexpr int not_initialised = 101;
constexpr int allocation_failed = 102;
constexpr int initialisation_failed = 203;
constexpr int internal_error = 999;
}  // namespace curand_status

namespace nccl_status {
constexpr int unhandled_cuda_error = 1;
}  // namespace nccl_status

/// A few error codes. Unused places are 0, which is success in every API.
struct Statuses {
    int codes[7];

    bool contains(int status) const;
};

/// The major versions of CUDA whose sonames are known.
constexpr int oldest_cuda = 10;
constexpr int newest_cuda = 13;

/// A row of the table. It holds no pointer, so that the loader has nothing to relocate in each process it starts.
struct ApiInfo {
    Api api;
    char display_name[16];
    char stem[16];
    /// What follows ".so." under each major version of CUDA, oldest first. Of several, the usual one comes first.
    char soname_versions[newest_cuda - oldest_cuda + 1][16];
    bool follows_cuda;  ///< whether its major version is that of the CUDA that it was built for

    int not_initialised;       ///< what an export with no real function behind it returns
    Statuses out_of_memory;    ///< say that the GPU had no room
    Statuses may_be_memory;    ///< say something else, but a full card produces them too
    Statuses gpu_unsupported;  ///< say that the library has no code for this GPU
};

const ApiInfo& info(Api api);

/// "cuDNN".
std::string_view display_name(Api api);
/// "libcudnn".
std::string_view library_stem(Api api);

/// "libcudnn.so.9", "libcudnn.so.8": the names of the library under CUDA `newest` and each earlier major version down
/// to `oldest`, best first. Each appears once.
std::vector<std::string> sonames(Api api, int newest = newest_cuda, int oldest = oldest_cuda);

}  // namespace cuguard
