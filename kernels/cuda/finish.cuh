/* Adds the slices of K in the order of their splits, and writes y. */
#pragma once

#include "cuda/job.cuh"

#include <cooperative_groups.h>

/* Where a block leaves its sums for `finish_tile`, once all its threads are done with the ring. */
DEVICE float *tile_sums(const Job &job, int row, int output)
{
    return reinterpret_cast<float *>(shared) + row * (job.plan.outputs + SUMS_PADDING) + output;
}

template <class T> DEVICE T finished(const Product &product, float sum, int output)
{
    const T *bias = static_cast<const T *>(product.bias);
    return T(fmaf(sum, product.factor, bias ? float(bias[output]) : 0.0F));
}

template <class T>
DEVICE void write_four(const Job &job, int split, int row, int output, float4 four)
{
    struct alignas(4 * sizeof(T)) Four {
        T at[4];
    };
    const Product &product = job.product;
    const float sums[] = {four.x, four.y, four.z, four.w};
    int64_t place = (int64_t)row * product.n + output;
    T *y = static_cast<T *>(product.y) + place;
    bool is_part = !HOPPER && job.parts;
    if (!is_part && output + 4 <= product.n && (uintptr_t)y % sizeof(Four) == 0) {
        Four results;
        UNROLLED
        for (int i = 0; i < 4; i++)
            results.at[i] = finished<T>(product, sums[i], output + i);
        *reinterpret_cast<Four *>(y) = results;
        return;
    }
    UNROLLED
    for (int i = 0; i < 4 && output + i < product.n; i++) {
        if (is_part)
            job.parts[(int64_t)split * product.m * product.n + place + i] = sums[i];
        else
            y[i] = finished<T>(product, sums[i], output + i);
    }
}

#if HOPPER
/* The usual barrier also waits for device memory, which takes as long as a small product. */
DEVICE void meet_peers()
{
    asm volatile("fence.release.sync_restrict::shared::cta.cluster;"
                 "barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;"
                 "fence.acquire.sync_restrict::shared::cluster.cluster;" ::
                     : "memory");
}
#endif

/* On Hopper a tile's splits are one cluster, and each adds up a part of the tile from the shared
 * memory of all. Elsewhere they go through device memory to `add_parts`. */
template <class T> DEVICE void finish_tile(const Job &job, const Share &share)
{
    const int peers = HOPPER ? job.plan.splits : 1, rank = HOPPER ? share.split : 0;
    const int width = job.plan.outputs / 4;
    const int count = min(job.plan.rows, job.product.m - share.row) * width;
#if HOPPER
    auto cluster = cooperative_groups::this_cluster();
    if (peers > 1)
        meet_peers();
    else
#endif
        __syncthreads();
    int step = peers * blockDim.x, i = rank * blockDim.x + threadIdx.x;
    int row = i / width, column = i % width, row_step = step / width, column_step = step % width;
#pragma unroll 1
    for (; i < count; i += step) {
        float4 *own = reinterpret_cast<float4 *>(tile_sums(job, row, column * 4));
        float4 sum = {};
#if HOPPER
        if (peers > 1) {
            float4 parts[MOST_SPLITS];
            UNROLLED
            for (int peer = 0; peer < MOST_SPLITS; peer++)
                parts[peer] = peer < peers ? *cluster.map_shared_rank(own, peer) : float4{};
            UNROLLED
            for (float4 part : parts)
                sum = {sum.x + part.x, sum.y + part.y, sum.z + part.z, sum.w + part.w};
        } else
#endif
            sum = *own;
        write_four<T>(job, share.split, share.row + row, share.output + column * 4, sum);
        row += row_step, column += column_step;
        if (column >= width)
            row++, column -= width;
    }
#if HOPPER
    /* Shared memory goes with its block, and the peers may still be reading. */
    __syncwarp();
    if (peers > 1)
        meet_peers();
#endif
}

template <class T> __global__ void add_parts(const __grid_constant__ Job job)
{
    const Product &product = job.product;
    int64_t count = (int64_t)product.m * product.n;
    int64_t place = (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (place >= count)
        return;
    float sum = 0;
    for (int split = 0; split < job.plan.splits; split++)
        sum += job.parts[split * count + place];
    static_cast<T *>(product.y)[place] = finished<T>(product, sum, int(place % product.n));
}
