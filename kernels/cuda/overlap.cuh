/* Keeps memory busy between kernels. By Hopper's programmatic dependent launch, a kernel starts
 * while the one before it still runs, and loads its weights until that one is done. */
#pragma once

#include "cuda/device.cuh"

/* Until this returns, a kernel may read only constants, and write nothing. */
DEVICE void wait_for_previous_kernel()
{
#if HOPPER
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* It starts once a thread of every block has called this. A kernel that streams weights does so
 * when it has asked for its last ones: any sooner, the next kernel's would only delay them, and
 * nothing would be left to load in the gap between the two. */
DEVICE void let_next_kernel_start()
{
#if HOPPER
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/* Only a hint, so it is safe for what the previous kernel may still write. */
DEVICE void prefetch_to_l2(const void *address)
{
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

/* A cache policy for weights that are read once, so that they push nothing else out of L2. */
DEVICE uint64_t evict_first()
{
    uint64_t policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    return policy;
}

DEVICE uint64_t evict_normally()
{
    uint64_t policy;
    asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy));
    return policy;
}
