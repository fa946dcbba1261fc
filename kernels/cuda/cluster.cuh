/* Thread block clusters, whose blocks can reach each other's shared memory. Hopper only. */
#pragma once

#include "cuda/device.cuh"

#include <cooperative_groups.h>

#if HOPPER
/* A cluster barrier that orders shared memory only. cluster.sync() also waits for global memory,
 * which takes as long as a small GEMM. */
DEVICE void sync_cluster_shared_memory()
{
    asm volatile("fence.release.sync_restrict::shared::cta.cluster;"
                 "barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;"
                 "fence.acquire.sync_restrict::shared::cluster.cluster;" ::
                     : "memory");
}

/* Where a shared address of this block lies in another block of the cluster. */
DEVICE uint32_t in_block(unsigned rank, uint32_t address)
{
    uint32_t remote;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address), "r"(rank));
    return remote;
}
#endif
