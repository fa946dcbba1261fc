/* Streams a block's operands through a ring of stages in shared memory. The block's last warp
 * loads: on Hopper one of its threads asks the copy engine, and elsewhere all of them copy. The
 * other warps compute, each at its own pace. */
#pragma once

#include "cuda/job.cuh"

/* Opens when enough threads have arrived and all bytes that it expects have landed, and then starts
 * over with the other parity. */
struct Barrier {
    uint32_t address;

    DEVICE void start(int threads) const
    {
        asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(threads) : "memory");
    }

    DEVICE void arrive() const
    {
        asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address) : "memory");
    }

    DEVICE void wait(int parity) const
    {
        for (uint32_t is_open = 0; !is_open;)
            asm volatile("{.reg .pred p;"
#if HOPPER
                         "mbarrier.try_wait.parity.shared.b64 p, [%1], %2;"
#else
                         "mbarrier.test_wait.parity.shared.b64 p, [%1], %2;"
#endif
                         "selp.u32 %0, 1, 0, p;}"
                         : "=r"(is_open)
                         : "r"(address), "r"(parity)
                         : "memory");
    }
};

struct Stage {
    uint32_t address;
    Barrier full, empty;

#if HOPPER
    static constexpr int LOADERS = 1;

    DEVICE static bool is_loader()
    {
        uint32_t elected;
        asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}"
                     : "=r"(elected));
        return elected;
    }

    DEVICE void expect(int bytes) const
    {
        asm volatile("mbarrier.expect_tx.shared.b64 [%0], %1;" ::"r"(full.address), "r"(bytes)
                     : "memory");
    }

    DEVICE void load_bytes(int at, const char *from, int bytes) const
    {
        expect(bytes);
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], "
                     "[%1], %2, [%3];" ::"r"(address + at),
                     "l"(from), "r"(bytes), "r"(full.address)
                     : "memory");
    }

    /* 64 columns of a box of rows, swizzled. What lies outside the matrix reads as zero. */
    DEVICE void load_rows(int at, const Matrix &matrix, int row, int column) const
    {
        expect(matrix.box_rows * ROW_BYTES);
        asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     " [%0], [%1, {%2, %3}], [%4];" ::"r"(address + at),
                     "l"(&matrix.map), "r"(column), "r"(row), "r"(full.address)
                     : "memory");
    }

    DEVICE void close() const
    {
        full.arrive();
    }
#else
    static constexpr int LOADERS = 32;
    DEVICE static bool is_loader()
    {
        return true;
    }

    DEVICE void load_chunk(int at, const char *from, int bytes) const
    {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address + at), "l"(from),
                     "r"(bytes)
                     : "memory");
    }

    DEVICE void load_bytes(int at, const char *from, int bytes) const
    {
#pragma unroll 1
        for (int i = threadIdx.x % 32 * 16; i < bytes; i += 32 * 16)
            load_chunk(at + i, from + i, 16);
    }

    DEVICE void load_rows(int at, const Matrix &matrix, int row, int column) const
    {
        int chunk = threadIdx.x % 8, first = column + chunk * 8;
        int width = min(max(matrix.columns - first, 0), 8) * 2;
#pragma unroll 1
        for (int i = threadIdx.x % 32 / 8; i < matrix.box_rows; i += 4) {
            int bytes = row + i < matrix.rows ? width : 0;
            int64_t place = bytes ? (row + i) * matrix.pitch + first * 2LL : 0;
            load_chunk(at + swizzled(i, chunk), matrix.data + place, bytes);
        }
    }

    DEVICE void close() const
    {
        asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(full.address)
                     : "memory");
    }
#endif
};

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
