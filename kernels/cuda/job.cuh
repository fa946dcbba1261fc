/* What every kernel is told, and which part of it falls to a block. */
#pragma once

extern "C" {
#include "cuda/launch.h"
}

#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define DEVICE __device__ __forceinline__
#define UNROLLED _Pragma("unroll")

/* Bulk copies, clusters and warpgroup products. Any other chip runs the code for compute_80. */
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define HOPPER 1
#else
#define HOPPER 0
#endif

/* Of 16-bit elements. Rows start on 16 bytes. */
struct Matrix {
    CUtensorMap map; /* Hopper */
    const char *data;
    int64_t rows, pitch;
    int columns, box_rows;
};

struct Job {
    Matrix x, terms;
    Product product;
    Plan plan;
    Footprint footprint;
    StripLayout strip;
    float *parts; /* [splits][m][n], where blocks cannot read each other's shared memory */
};

using Kernel = void (*)(Job);

/* One instance of matmul.cu defines each. */
template <class T> Kernel matmul_kernel(const Product &product, int rows);
Kernel router_kernel(Dtype dtype, int outputs);

extern __shared__ __align__(SWIZZLE_BYTES)
char shared[];

template <class T> DEVICE T shared_at(uint32_t address)
{
    return *static_cast<const T *>(__cvta_shared_to_generic(address));
}

/* The value itself, hidden from the compiler. It would else save a register by working the value
 * out again in every turn of a loop. */
DEVICE int pinned(int value)
{
    return __shfl_sync(~0U, value, threadIdx.x % 32);
}

/* Where 16 bytes of a row lie. Eight rows of one column fall into different banks. */
DEVICE int swizzled(int row, int chunk)
{
    return row * ROW_BYTES + (chunk ^ row % 8) * 16;
}

struct Share {
    int row, output; /* the tile's corner */
    int split, first_panel, end_panel;
};

/* Blocks that run together cover a band of rows, so that their part of x stays in L2. */
DEVICE Share own_share(const Job &job)
{
    constexpr unsigned BAND = 16;
    unsigned splits = job.plan.splits, panels = (job.product.k + PANEL - 1) / PANEL;
    unsigned tile = blockIdx.x / splits, split = blockIdx.x % splits;
    unsigned band_tiles = BAND * (unsigned)job.footprint.output_tiles;
    unsigned top = tile / band_tiles * BAND, place = tile % band_tiles;
    unsigned height = min(BAND, (unsigned)job.footprint.row_tiles - top);
    return {int(top + place % height) * job.plan.rows, int(place / height) * job.plan.outputs,
            int(split), int(split * panels / splits), int((split + 1) * panels / splits)};
}
