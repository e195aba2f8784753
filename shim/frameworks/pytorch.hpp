// How PyTorch is made to give memory back.
//
// It exports no function that empties its cache. But before its allocator refuses a request, it releases every cached
// block, so it is asked for a tensor of the whole card's size, through its stable C interface. That request must never
// reach the card: answer_to_request() stands in for the driver meanwhile.
#pragma once

#include <cstdint>

namespace cuguard::shim::pytorch {

/// Whether the code at this address is part of a PyTorch that can be made to empty its cache.
bool is_emptiable_caller(const void* address);

/// Returns false if there is no such PyTorch on a GPU. Its frees are recorded, one level inside a create of `depth`.
bool empty_cache(int device, uint64_t card_bytes, uint8_t depth);

/// The status for an allocation that PyTorch attempts during that.
int answer_to_request();

}  // namespace cuguard::shim::pytorch
