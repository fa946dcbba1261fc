/* Streams a block's operands through a ring of stages. The block's last warp loads, and the others
 * compute, each at its own pace. */
#pragma once

#include "cuda/stage.cuh"

/* On Hopper a kernel starts while the one before it still runs, and may read only constants until
 * this returns. */
DEVICE void wait_for_inputs()
{
#if HOPPER
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

DEVICE void let_next_kernel_start()
{
#if HOPPER
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/* A stage holds its panels of x, and then its weights. */
struct Ring {
    const Job &job;
    const Share &share;
    const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0), computing_warps = blockDim.x / 32 - 1;
    const uint32_t start = __shfl_sync(~0U, __cvta_generic_to_shared(shared), 0);
    int slot = 0, parity = 0;

    DEVICE Ring(const Job &of, const Share &part) : job(of), share(part)
    {
        if (threadIdx.x < job.plan.stages) {
            stage(threadIdx.x).full.start(Stage::LOADERS);
            stage(threadIdx.x).empty.start(32 * computing_warps);
        }
#if HOPPER
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        if (threadIdx.x == 32)
            asm volatile("prefetch.tensormap [%0];" ::"l"(&job.x.map));
#endif
        __syncthreads();
    }

    DEVICE bool computes() const
    {
        return warp < computing_warps;
    }

    DEVICE Stage stage(int index) const
    {
        uint32_t barriers = start + job.footprint.shared_bytes - BARRIER_BYTES + 16 * index;
        return {start + index * job.footprint.stage_bytes, {barriers}, {barriers + 8}};
    }

    DEVICE Stage next_stage()
    {
        Stage next = stage(slot);
        if (++slot == job.plan.stages)
            slot = 0, parity ^= 1;
        return next;
    }

    DEVICE int panels_from(int first) const
    {
        return min(job.plan.depth, share.end_panel - first);
    }

    /* `load_weights(stage, at, first, count)` fetches the weights for some panels. */
    template <class LoadWeights> DEVICE void load(LoadWeights load_weights)
    {
        if (!Stage::is_loader())
            return;
        const int depth = job.plan.depth, x_bytes = job.footprint.x_bytes;
        const int lap = job.plan.stages * depth,
                  lap_end = min(share.first_panel + lap, share.end_panel);
        if (!job.product.is_weight_constant)
            wait_for_inputs();
#pragma unroll 1
        for (int i = 0, first = share.first_panel; first < lap_end; i++, first += depth)
            load_weights(stage(i), depth * x_bytes, first, panels_from(first));
        wait_for_inputs();
#pragma unroll 1
        for (int first = share.first_panel; first < share.end_panel; first += depth) {
            int last_lap = parity ^ 1;
            Stage stage = next_stage();
            if (first >= lap_end) {
                stage.empty.wait(last_lap);
                load_weights(stage, depth * x_bytes, first, panels_from(first));
            }
#pragma unroll 1
            for (int i = 0; i < panels_from(first); i++)
                stage.load_rows(i * x_bytes, job.x, share.row, (first + i) * PANEL);
            stage.close();
        }
    }

    /* `use(x, weights, index)` takes the addresses of a panel of x and of its stage's weights. With
     * LAGS it may leave a product running until it is called again. */
    template <bool LAGS, class Use> DEVICE void compute(Use use)
    {
        const int depth = job.plan.depth, x_bytes = job.footprint.x_bytes;

        wait_for_inputs();
        let_next_kernel_start();
        Barrier before = {};
#pragma unroll 1
        for (int first = share.first_panel; first < share.end_panel; first += depth) {
            int this_lap = parity, count = panels_from(first), i = 0;
            Stage stage = next_stage();
            stage.full.wait(this_lap);
#pragma unroll 1
            do
                use(stage.address + i * x_bytes, stage.address + depth * x_bytes, i);
            while (++i < count);
            if (!LAGS || first > share.first_panel)
                (LAGS ? before : stage.empty).arrive();
            before = stage.empty;
        }
    }

    /* Returns when all warps are done with the ring. */
    DEVICE void close() const
    {
        __syncwarp();
        __syncthreads();
    }
};
