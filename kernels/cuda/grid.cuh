/* Launches a kernel. Each function of the host code returns NULL, or an error message. */
#pragma once

#include "cuda/overlap.cuh"

#include <algorithm>

#define TRY(call)                                                                                  \
    do {                                                                                           \
        cudaError_t status = (call);                                                               \
        if (status != cudaSuccess)                                                                 \
            return cudaGetErrorString(status);                                                     \
    } while (0)

struct Grid {
    dim3 blocks;
    int threads;
    int shared_bytes = 0;
    int cluster_size = 1;  /* along x; Hopper only */
    bool overlaps = false; /* see overlap.cuh; Hopper only */
    bool is_alone = false; /* see Plan */
};

template <class Params>
const char *launch(void (*kernel)(Params), const Params &params, Grid grid, Gpu gpu, void *stream)
{
    cudaLaunchAttribute attributes[2] = {};
    cudaLaunchConfig_t config = {};
    config.gridDim = grid.blocks;
    config.blockDim = dim3(grid.threads);
    config.dynamicSmemBytes = grid.shared_bytes;
    config.stream = static_cast<cudaStream_t>(stream);
    config.attrs = attributes;
    if (gpu.is_hopper && grid.overlaps) {
        cudaLaunchAttribute &overlap = attributes[config.numAttrs++];
        overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
        overlap.val.programmaticStreamSerializationAllowed = true;
        /* Two kernels share an SM only if they divide its memory alike. */
        TRY(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                                 cudaSharedmemCarveoutMaxShared));
    }
    if (gpu.is_hopper && grid.cluster_size > 1) {
        cudaLaunchAttribute &cluster = attributes[config.numAttrs++];
        cluster.id = cudaLaunchAttributeClusterDimension;
        cluster.val.clusterDim = {unsigned(grid.cluster_size), 1, 1};
    }
    if (grid.shared_bytes || grid.is_alone) {
        cudaFuncAttributes compiled;
        TRY(cudaFuncGetAttributes(&compiled, kernel));
        int fixed = int(compiled.sharedSizeBytes);
        TRY(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 gpu.max_shared_bytes - fixed));
        if (grid.is_alone)
            config.dynamicSmemBytes =
                std::max(grid.shared_bytes, over_half_of_shared_memory(gpu) - fixed);
    }
    TRY(cudaLaunchKernelEx(&config, kernel, params));
    return nullptr;
}
