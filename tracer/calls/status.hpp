// Questions about a status code. apis.hpp has the codes.
#pragma once

#include <string>

#include "tracer/calls/table.hpp"

namespace cuguard {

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
inline bool is_capture_error(int status) {
    return status >= cuda_status::capture_unsupported && status <= cuda_status::capture_wrong_thread;
}
/// Whether cuStreamEndCapture ended a capture with this status, as it does for one that was spoilt.
inline bool ends_capture(int status) {
    return status == 0 || status == cuda_status::capture_invalidated || status == cuda_status::capture_unjoined;
}

}  // namespace cuguard
