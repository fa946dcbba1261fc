/* The one parameter of each GEMM kernel, and the part of a tiled GEMM that falls to each block. */
#pragma once

#include "cuda/overlap.cuh"

#include <cuda.h>

/* A row-major matrix of 16-bit elements in global memory, loaded in boxes of `box_rows` x 64. */
struct GlobalMatrix {
    CUtensorMap tensor_map; /* the same for TMA; Hopper only */
    const char *data;
    int64_t rows, pitch; /* the pitch is in bytes, and a multiple of 16 */
    int columns, box_rows;
};

struct KernelParams {
    GlobalMatrix x;
    GlobalMatrix terms; /* RouterMatMul only: the weight, as [TERMS * N, K] */
    Gemm gemm;
    Plan plan;
    Footprint footprint;
    StripLayout strip; /* QuantizedMatMul only */
    float *partials;   /* [splits][M][N], for split-K without clusters; otherwise null */
    bool is_y_aligned; /* so that it and its operands can go four elements at a time */
    /* Unless it is paired, a gate takes a kernel of its own. That leaves its product in y. */
    bool is_gate, has_gate_in_y;
};

/* The bytes in an element of a weight's tensor map, whose boxes are at most 256 elements wide. */
constexpr int PANELS_MAP_UNIT = 8;

struct GemvParams {
    CUtensorMap weights[2]; /* with the gate's; each has a row for each panel */
    Gemm gemm;
    StripLayout strip;
    GemvLayout layout;
    int stages;
};

using Kernel = void (*)(KernelParams);
using GemvKernel = void (*)(GemvParams);

/* T is the type of x. Each compilation of matmul.cu or gemv.cu defines one instance. */
template <class T> Kernel select_matmul_kernel(const Gemm &gemm, int tile_m);
template <class T> GemvKernel select_gemv_kernel(const Gemm &gemm);
Kernel select_router_kernel(Dtype dtype, int tile_n);

/* Writes the normalized x to `result`, in padded rows. */
const char *launch_norm(const Gemm &gemm, char *result, bool overlaps, Gpu gpu, void *stream);

/* A thread block's tile of y, and its slice of K. */
struct BlockTile {
    int first_m, first_n;
    int split;                  /* the index of the slice */
    int first_panel, end_panel; /* the slice, in panels of 64 */
};

/* The splits of a tile are consecutive blocks, so that they can form a cluster. Tiles are
 * rasterized in bands: down M within a band, then along N. The blocks that run at the same time
 * then share few rows of x, which stay in L2. */
DEVICE BlockTile this_block_tile(const KernelParams &params)
{
    constexpr unsigned BAND_M_TILES = 16;
    unsigned splits = params.plan.splits, panels = (params.gemm.k + PANEL - 1) / PANEL;
    unsigned index = blockIdx.x / splits, split = blockIdx.x % splits;
    unsigned tiles_per_band = BAND_M_TILES * (unsigned)params.footprint.n_tiles;
    unsigned band_start = index / tiles_per_band * BAND_M_TILES, in_band = index % tiles_per_band;
    unsigned band_height = min(BAND_M_TILES, (unsigned)params.footprint.m_tiles - band_start);

    BlockTile tile;
    tile.first_m = int(band_start + in_band % band_height) * params.plan.tile_m;
    tile.first_n = int(in_band / band_height) * params.plan.tile_n;
    tile.split = int(split);
    tile.first_panel = int(split * panels / splits);
    tile.end_panel = int((split + 1) * panels / splits);
    return tile;
}
