/* The epilogue: the split-K reduction, the factor and the bias, and the store of y, whose type is
 * T. Partial sums are always added in the order of their splits, so the result is deterministic. */
#pragma once

#include "cuda/params.cuh"

#include <cooperative_groups.h>

/* A thread handles a float4 of consecutive outputs at a time. */
constexpr int VECTOR_WIDTH = 4;

/* Where element (m, n) of the tile lies in shared memory. A kernel puts its accumulators there
 * after it has drained the pipeline, and then calls run_epilogue(). */
DEVICE float *staged_accumulator(const KernelParams &params, int m, int n)
{
    return reinterpret_cast<float *>(shared) + m * (params.plan.tile_n + ACCUMULATOR_PADDING) + n;
}

/* Every element of y goes through this. */
template <class T> DEVICE T scale_and_add_bias(const Gemm &gemm, float sum, int n)
{
    const T *bias = static_cast<const T *>(gemm.bias);
    return T(fmaf(sum, gemm.factor, bias ? float(bias[n]) : 0.0F));
}

/* Stores the sums from (m, n), as far as N goes: to y, or to `partials` if there are any. */
template <class T>
DEVICE void store_vector(const KernelParams &params, int split, int m, int n, float4 vector)
{
    struct alignas(VECTOR_WIDTH * sizeof(T)) OutputVector {
        T at[VECTOR_WIDTH];
    };
    const Gemm &gemm = params.gemm;
    const float sums[] = {vector.x, vector.y, vector.z, vector.w};
    int64_t index = (int64_t)m * gemm.n + n;
    T *y = static_cast<T *>(gemm.y) + index;
    bool is_partial = !HOPPER && params.partials;
    if (!is_partial && n + VECTOR_WIDTH <= gemm.n && (uintptr_t)y % sizeof(OutputVector) == 0) {
        OutputVector results;
        UNROLLED
        for (int i = 0; i < VECTOR_WIDTH; i++)
            results.at[i] = scale_and_add_bias<T>(gemm, sums[i], n + i);
        *reinterpret_cast<OutputVector *>(y) = results;
        return;
    }
    UNROLLED
    for (int i = 0; i < VECTOR_WIDTH && n + i < gemm.n; i++) {
        if (is_partial)
            params.partials[(int64_t)split * gemm.m * gemm.n + index + i] = sums[i];
        else
            y[i] = scale_and_add_bias<T>(gemm, sums[i], n + i);
    }
}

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
#endif

/* On Hopper the splits of a tile are one cluster, and each block reduces a share of the tile from
 * the distributed shared memory of all. Elsewhere each block stores its whole tile, and with
 * split-K the reduce_partials kernel follows. */
template <class T> DEVICE void run_epilogue(const KernelParams &params, const BlockTile &tile)
{
    const int cluster_size = HOPPER ? params.plan.splits : 1, rank = HOPPER ? tile.split : 0;
    const int vectors_per_row = params.plan.tile_n / VECTOR_WIDTH;
    const int vectors = min(params.plan.tile_m, params.gemm.m - tile.first_m) * vectors_per_row;
#if HOPPER
    auto cluster = cooperative_groups::this_cluster();
    if (cluster_size > 1)
        sync_cluster_shared_memory();
    else
#endif
        __syncthreads();

    /* Vector i is at (row, column). Those advance by addition, to keep division out of the loop. */
    int stride = cluster_size * blockDim.x, i = rank * blockDim.x + threadIdx.x;
    int row = i / vectors_per_row, column = i % vectors_per_row;
    int row_stride = stride / vectors_per_row, column_stride = stride % vectors_per_row;
#pragma unroll 1
    for (; i < vectors; i += stride) {
        float4 *local =
            reinterpret_cast<float4 *>(staged_accumulator(params, row, column * VECTOR_WIDTH));
        float4 sum = {};
#if HOPPER
        if (cluster_size > 1) {
            /* All remote loads are issued before the first is needed. */
            float4 partials[MAX_SPLITS];
            UNROLLED
            for (int peer = 0; peer < MAX_SPLITS; peer++)
                partials[peer] =
                    peer < cluster_size ? *cluster.map_shared_rank(local, peer) : float4{};
            UNROLLED
            for (float4 partial : partials)
                sum = {sum.x + partial.x, sum.y + partial.y, sum.z + partial.z, sum.w + partial.w};
        } else
#endif
            sum = *local;
        store_vector<T>(params, tile.split, tile.first_m + row,
                        tile.first_n + column * VECTOR_WIDTH, sum);
        row += row_stride;
        column += column_stride;
        if (column >= vectors_per_row) {
            row++;
            column -= vectors_per_row;
        }
    }
#if HOPPER
    /* A block's shared memory is freed when it exits, and its peers may still be reading. */
    __syncwarp();
    if (cluster_size > 1)
        sync_cluster_shared_memory();
#endif
}

/* The second kernel of split-K without clusters: a thread for each element of y. */
template <class T> __global__ void reduce_partials(const __grid_constant__ KernelParams params)
{
    const Gemm &gemm = params.gemm;
    int64_t count = (int64_t)gemm.m * gemm.n;
    int64_t index = (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= count)
        return;
    float sum = 0;
    for (int split = 0; split < params.plan.splits; split++)
        sum += params.partials[split * count + index];
    static_cast<T *>(gemm.y)[index] = scale_and_add_bias<T>(gemm, sum, int(index % gemm.n));
}
