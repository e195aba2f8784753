#include "tools/replay/counterpart.hpp"

#include <catch2/catch_test_macros.hpp>

namespace cuguard::replaying {
namespace {

using enum CallId;

TEST_CASE("what a call has made is given back by the right one") {
    const std::pair<CallId, CallId> pairs[] = {
        {cuMemAllocManaged, cuMemFree_v2},
        {cuArray3DCreate_v2, cuArrayDestroy},
        {cuMipmappedArrayCreate, cuMipmappedArrayDestroy},
        {cuMemHostAlloc, cuMemFreeHost},
        {cuMemHostRegister_v2, cuMemHostUnregister},
        {cuMemAllocFromPoolAsync_ptsz, cuMemFreeAsync},
        {cuMemPoolCreate, cuMemPoolDestroy},
        {cudaMemPoolCreate, cudaMemPoolDestroy},
        {cudaMallocMipmappedArray, cudaFreeMipmappedArray},
        {cudaHostRegister, cudaHostUnregister},
        {cusolverSpCreate, cusolverSpDestroy},
        {ncclCommSplit, ncclCommDestroy},
    };
    for (const auto& [made, undone] : pairs) {
        INFO(info(made).name);
        CHECK(counterpart(made) == undone);
    }
}

TEST_CASE("a call that makes nothing has no counterpart") {
    for (const CallId id : {cuInit, cuMemUnmap, cudaFree, cudaMemPoolTrimTo, ncclCommAbort})
        CHECK_FALSE(counterpart(id));
}

}  // namespace
}  // namespace cuguard::replaying
