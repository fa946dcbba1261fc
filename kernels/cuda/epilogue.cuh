/* The epilogue: the split-K reduction, all that follows the product, and the store of y, whose type
 * is T. Partial sums are always added in the order of their splits, so the result is deterministic.
 */
#pragma once

#include "cuda/cluster.cuh"
#include "cuda/params.cuh"

/* A thread handles a float4 of consecutive outputs at a time. */
constexpr int VECTOR_WIDTH = 4;

DEVICE float4 operator+(float4 a, float4 b)
{
    return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}

DEVICE int staged_rows(const KernelParams &params)
{
    return params.footprint.x_panel_bytes / ROW_BYTES;
}

/* Where element (m, n) of the tile lies in shared memory. Each team's rows follow those of the one
 * before. A kernel puts its accumulators there after it has drained the pipeline, and then calls
 * run_epilogue(). */
DEVICE float *staged_accumulator(const KernelParams &params, int m, int n)
{
    return reinterpret_cast<float *>(shared) + m * (params.plan.tile_n + ACCUMULATOR_PADDING) + n;
}

DEVICE float silu(float x)
{
    return __fdividef(x, 1 + __expf(-x));
}

/* Every element of y goes through this. Operands that the GEMM lacks are ignored. */
template <class T>
DEVICE T finished(const KernelParams &params, float sum, T bias, float gate, T residual)
{
    float value = fmaf(sum, params.gemm.factor, float(bias));
    if (params.gemm.gate_weight)
        value *= silu(gate);
    return T(value + float(residual));
}

/* V is an element of y or a vector of them. Zero if there is no such operand. */
template <class V, class T> DEVICE V operand_at(const void *operand, int64_t index)
{
    return operand ? *reinterpret_cast<const V *>(static_cast<const T *>(operand) + index) : V{};
}

template <class T>
DEVICE void finish_element(const KernelParams &params, float sum, float gate, int64_t index, int n)
{
    const Gemm &gemm = params.gemm;
    static_cast<T *>(gemm.y)[index] =
        finished(params, sum, operand_at<T, T>(gemm.bias, n),
                 params.has_gate_in_y ? float(static_cast<T *>(gemm.y)[index]) : gate,
                 operand_at<T, T>(gemm.residual, index));
}

/* Four consecutive outputs from (m, n), with their operands. Those are loaded ahead of the sums. */
template <class T> struct OutputVector {
    struct alignas(VECTOR_WIDTH * sizeof(T)) Elements {
        T at[VECTOR_WIDTH];
    };
    int m, n;
    Elements bias = {}, gate = {}, residual = {};

    DEVICE OutputVector(const KernelParams &params, int m, int n, bool exists) : m(m), n(n)
    {
        const Gemm &gemm = params.gemm;
        int64_t index = (int64_t)m * gemm.n + n;
        if (!exists || n >= gemm.n || !params.is_y_aligned)
            return;
        bias = operand_at<Elements, T>(gemm.bias, n);
        gate = operand_at<Elements, T>(params.has_gate_in_y ? gemm.y : nullptr, index);
        residual = operand_at<Elements, T>(gemm.residual, index);
    }

    /* As far as N goes: to y, or to `partials` if there are any. `paired` has a paired gate's sums.
     */
    DEVICE void store(const KernelParams &params, int split, float4 vector, float4 paired) const
    {
        const Gemm &gemm = params.gemm;
        const float sums[] = {vector.x, vector.y, vector.z, vector.w};
        const float gates[] = {paired.x * gemm.gate_factor, paired.y * gemm.gate_factor,
                               paired.z * gemm.gate_factor, paired.w * gemm.gate_factor};
        int64_t index = (int64_t)m * gemm.n + n;
        if (n < gemm.n && params.is_y_aligned) {
            Elements results;
            UNROLLED
            for (int i = 0; i < VECTOR_WIDTH; i++)
                results.at[i] =
                    finished(params, sums[i], bias.at[i],
                             params.has_gate_in_y ? float(gate.at[i]) : gates[i], residual.at[i]);
            *reinterpret_cast<Elements *>(static_cast<T *>(gemm.y) + index) = results;
            return;
        }
        UNROLLED
        for (int i = 0; i < VECTOR_WIDTH && n + i < gemm.n; i++) {
            if (!HOPPER && params.partials)
                params.partials[(int64_t)split * gemm.m * gemm.n + index + i] = sums[i];
            else
                finish_element<T>(params, sums[i], gates[i], index + i, n + i);
        }
    }
};

/* Into the first team's accumulators. */
DEVICE void add_up_teams(const KernelParams &params, int rows)
{
    const int pitch = (params.plan.tile_n + ACCUMULATOR_PADDING) / VECTOR_WIDTH;
    auto *vectors = reinterpret_cast<float4 *>(shared);
    __syncthreads();
#pragma unroll 1
    for (int i = threadIdx.x; i < rows * pitch; i += blockDim.x) {
        float4 sum = vectors[i];
        for (int team = 1; team < params.plan.teams; team++)
            sum = sum + vectors[team * staged_rows(params) * pitch + i];
        vectors[i] = sum;
    }
    __syncwarp();
}

/* On Hopper the splits of a tile are one cluster, and each block reduces a share of the tile from
 * the distributed shared memory of all. Elsewhere each block stores its whole tile, and with
 * split-K the reduce_partials kernel follows. */
template <class T> DEVICE void run_epilogue(const KernelParams &params, const BlockTile &tile)
{
    const int cluster_size = HOPPER ? params.plan.splits : 1, rank = HOPPER ? tile.split : 0;
    const int vectors_per_row = params.plan.tile_n / VECTOR_WIDTH;
    const int rows = min(params.plan.tile_m, params.gemm.m - tile.first_m);
    /* Vector i is at (row, column). Those advance by addition, to keep division out of the loop. */
    int stride = cluster_size * blockDim.x, i = rank * blockDim.x + threadIdx.x;
    int row = i / vectors_per_row, column = i % vectors_per_row;
    int row_stride = stride / vectors_per_row, column_stride = stride % vectors_per_row;
    auto output_here = [&] {
        return OutputVector<T>(params, tile.first_m + row, tile.first_n + column * VECTOR_WIDTH,
                               row < rows);
    };
    OutputVector<T> next = output_here();
    if (params.plan.teams > 1 && !params.plan.pairs_gate)
        add_up_teams(params, rows);
#if HOPPER
    auto cluster = cooperative_groups::this_cluster();
    if (cluster_size > 1)
        sync_cluster_shared_memory();
    else
#endif
        __syncthreads();

#pragma unroll 1
    while (row < rows) {
        float4 *local =
            reinterpret_cast<float4 *>(staged_accumulator(params, row, column * VECTOR_WIDTH));
        const float4 gate = params.plan.pairs_gate
                                ? *reinterpret_cast<float4 *>(staged_accumulator(
                                      params, staged_rows(params) + row, column * VECTOR_WIDTH))
                                : float4{};
        const OutputVector<T> output = next;
        row += row_stride;
        column += column_stride;
        if (column >= vectors_per_row) {
            row++;
            column -= vectors_per_row;
        }
        next = output_here();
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
                sum = sum + partial;
        } else
#endif
            sum = *local;
        output.store(params, tile.split, sum, gate);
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
    finish_element<T>(params, sum, 0, index, int(index % gemm.n));
}
