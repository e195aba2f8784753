// What the driver says of a GPU. The caller finds the functions, since only it knows which driver may be asked.
#pragma once

#include "tracer/trace/facts.hpp"

namespace cuguard {

/// Any of these may be null.
struct DeviceQueries {
    int (*total_memory)(uint64_t*, int);
    int (*name)(char*, int, int);
    int (*attribute)(int*, int, int);
    int (*uuid)(uint8_t*, int);
};

/// Empty if the driver does not know the device.
std::optional<fact::Device> describe_device(const DeviceQueries& ask, int device);

}  // namespace cuguard
