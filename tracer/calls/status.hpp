// What each API's status codes are called and what they can mean.
#pragma once

#include <string>

#include "tracer/calls/table.hpp"

namespace cuguard {

/// Codes that the driver and, since CUDA 10.1, the runtime share.
namespace cuda_status {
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
constexpr int unknown = 999;
}  // namespace cuda_status

/// The header's name for a status, or its number.
std::string status_name(Api api, int status);

/// What an export with no real function behind it returns.
int not_initialised_status(Api api);

/// Whether the status says that an allocation failed.
bool means_out_of_memory(Api api, int status);
/// Whether a full card can produce the status. Libraries also report that as an internal or start-up error.
bool may_mean_out_of_memory(Api api, int status);

/// Whether a driver or runtime status stays with the context until the process ends.
bool is_sticky(int status);
/// Whether a driver or runtime status says that CUDA could not start.
bool is_start_up_error(int status);
/// Whether a driver or runtime status comes from a stream capture.
inline bool is_capture_error(int status) { return status >= 900 && status <= 908; }
/// Whether cuStreamEndCapture ended a capture with this status, as it does for one that was spoilt.
inline bool ends_capture(int status) { return status == 0 || status == 901 || status == 904; }

}  // namespace cuguard
