// cudaDeviceProp as it was before CUDA 13, which removed fields from its middle.
#pragma once

#include <driver_types.h>

#include <type_traits>

namespace cuguard::sim {

/// The fields that CUDA `Major` has, up to the last that the card fills in.
template <int Major>
struct OldProperties {
    template <int Tag>
    struct Absent {};
    template <int Tag>
    using Since11 = std::conditional_t<(Major >= 11), int, Absent<Tag>>;

    char name[256];
    cudaUUID_t uuid;
    char luid[8];
    unsigned luidDeviceNodeMask;
    size_t totalGlobalMem, sharedMemPerBlock;
    int regsPerBlock, warpSize;
    size_t memPitch;
    int maxThreadsPerBlock, maxThreadsDim[3], maxGridSize[3], clockRate;
    size_t totalConstMem;
    int major, minor;
    size_t textureAlignment, texturePitchAlignment;
    int deviceOverlap, multiProcessorCount, kernelExecTimeoutEnabled, integrated, canMapHostMemory, computeMode;
    int texture_and_surface_limits[40];
    size_t surfaceAlignment;
    int concurrentKernels, ECCEnabled, pciBusID, pciDeviceID, pciDomainID, tccDriver, asyncEngineCount;
    int unifiedAddressing, memoryClockRate, memoryBusWidth, l2CacheSize;
    [[no_unique_address]] Since11<0> persistingL2CacheMaxSize;
    int maxThreadsPerMultiProcessor, streamPrioritiesSupported, globalL1CacheSupported, localL1CacheSupported;
    size_t sharedMemPerMultiprocessor;
    int regsPerMultiprocessor, managedMemory, other_features[10];
    size_t sharedMemPerBlockOptin;
    int pageableMemoryAccessUsesHostPageTables, directManagedMemAccessFromHost;
    [[no_unique_address]] Since11<1> maxBlocksPerMultiProcessor;
};

/// The size of the whole structure in CUDA 11 and in CUDA 12.
constexpr size_t properties_bytes_11 = 728;
constexpr size_t properties_bytes_12 = 1032;

}  // namespace cuguard::sim
