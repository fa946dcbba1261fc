/* A barrier in shared memory that threads and asynchronous copies arrive at. */
#pragma once

#include "cuda/device.cuh"

/* A phase completes when enough threads have arrived and all expected bytes have landed. The
 * barrier then starts its next phase, which has the other parity. */
struct Mbarrier {
    uint32_t address;

    DEVICE void init(int arrivals) const
    {
        asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
    }

    DEVICE void arrive() const
    {
        asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address) : "memory");
    }

#if HOPPER
    DEVICE void arrive_and_expect(int bytes) const
    {
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                     : "memory");
    }
#endif

    DEVICE void wait(int parity) const
    {
        for (uint32_t is_complete = 0; !is_complete;)
            asm volatile("{.reg .pred p;"
#if HOPPER
                         "mbarrier.try_wait.parity.shared.b64 p, [%1], %2;"
#else
                         "mbarrier.test_wait.parity.shared.b64 p, [%1], %2;"
#endif
                         "selp.u32 %0, 1, 0, p;}"
                         : "=r"(is_complete)
                         : "r"(address), "r"(parity)
                         : "memory");
    }
};
