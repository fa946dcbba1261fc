/* Chooses a GEMM's tile size, split-K factor and pipeline depth. A plan follows from the sizes and
 * the GPU alone, with no autotuning, so the same call gives the same bits every time.
 *
 * tests/support/cuda_kernels.py mirrors Plan and Footprint, field by field. */
#pragma once

#include "gemm.h"

/* Threads. A block is some consumer warpgroups, as many as registers allow, and one producer warp.
 * A warpgroup computes 64 of the tile's N in QuantizedMatMul, and 64 of its M in RouterMatMul. */
enum { WARP_SIZE = 32, WARPGROUP_THREADS = 4 * WARP_SIZE, WARPGROUP_EXTENT = 64 };
#define BLOCK_THREADS(warpgroups) (WARPGROUP_THREADS * (warpgroups) + WARP_SIZE)
#define MAX_MATMUL_WARPGROUPS(tile_m) ((tile_m) > 64 ? 3 : 4)
enum { MAX_ROUTER_WARPGROUPS = 2 };

/* The plans that there are kernels for. Each range of tile sizes goes by powers of two. */
enum {
    SIMT_TILE_M = 1, /* QuantizedMatMul without tensor cores */
    MIN_TILE_M = 8,  /* QuantizedMatMul with them */
    MAX_TILE_M = 128,
    MIN_ROUTER_TILE_N = 16,
    MAX_ROUTER_TILE_N = 64,
    MAX_SPLITS = 8, /* the largest cluster that every Hopper GPU can run */
    MIN_STAGES = 2,
    MAX_STAGES = 8,
};

/* The kernel of gemv.cu. With more rows, the one with tiles is faster. */
enum {
    MAX_GEMV_ROWS = 2,
    GEMV_PIECE_STRIPS = 4,
    GEMV_WARPS = 8,
    GEMV_THREADS = GEMV_WARPS * WARP_SIZE
};

/* Shared memory. */
enum {
    ELEMENT_BYTES = 2,                 /* f16 or bf16 */
    ROW_BYTES = PANEL * ELEMENT_BYTES, /* one row of a panel of x, or of a router's term */
    CHUNK_BYTES = 16,                  /* the unit of alignment, cp.async, ldmatrix and swizzle */
    CHUNKS_PER_ROW = ROW_BYTES / CHUNK_BYTES,
    SWIZZLE_ROWS = 8, /* after which the swizzle pattern repeats */
    SWIZZLE_BYTES = SWIZZLE_ROWS * ROW_BYTES,
    RESERVED_SHARED_BYTES = 1024, /* by the driver, for each block */
    MBARRIER_BYTES = 8,
    STAGE_BARRIERS_BYTES = 2 * MBARRIER_BYTES,
    ALL_BARRIERS_BYTES = MAX_STAGES * STAGE_BARRIERS_BYTES,
    ACCUMULATOR_PADDING = 4, /* floats after each row in the epilogue, against bank conflicts */
};

typedef struct Gpu {
    int sm_count;
    int max_shared_bytes; /* of one block */
    bool is_hopper;       /* and runs the code for sm_90a */
} Gpu;

/* A thread block computes one tile of y over one of `splits` slices of K. */
typedef struct Plan {
    int tile_m, tile_n;
    int splits;
    int stages, panels_per_stage; /* of the pipeline */
    int teams;       /* of warpgroups, which divide a stage's panels; each covers the whole tile */
    int tail_rows;   /* the last rows, which are a product of their own, with its own plan */
    bool pairs_gate; /* the second of two teams takes the gate's weight, and both take all panels */
    bool is_alone;   /* a block takes over half of the shared memory, so that no SM gets two */
    bool is_gemv;    /* which has stages, but no tiles and splits */
    bool overlaps;   /* with the previous kernel, by Hopper's programmatic dependent launch */
} Plan;

/* The grid and the memory that a plan needs. */
typedef struct Footprint {
    int64_t m_tiles, n_tiles;
    int threads;                                  /* of a block */
    int x_panel_bytes, stage_bytes, shared_bytes; /* in a block's shared memory */
    int64_t x_scratch_bytes; /* global memory for an aligned or normalized x, or 0 */
    int64_t partials_bytes;  /* global memory for split-K without clusters, or 0 */
} Footprint;

/* The shared memory of the kernel for a few rows. The warps' rings come first. */
typedef struct GemvLayout {
    int weights;            /* 2 with a gate */
    int strip_rows, blocks; /* the former are dealt to the latter */
    int panels, pieces;     /* along K */
    int round_rows;         /* the rows of strips in a round */
    int piece_bytes, stage_bytes, x_pitch;
    int x, sums, squares, barriers, size; /* where each part starts; the gain borrows `sums` */
} GemvLayout;

GemvLayout gemv_layout(const Gemm *gemm, Plan plan, Gpu gpu);

/* More than each of two blocks on an SM can have. */
static inline int over_half_of_shared_memory(Gpu gpu)
{
    return (gpu.max_shared_bytes + RESERVED_SHARED_BYTES) / 2;
}

Plan plan_gemm(const Gemm *gemm, Gpu gpu);
Footprint plan_footprint(const Gemm *gemm, Plan plan, Gpu gpu);

/* Of a row of K elements in global memory, where each row must start on a chunk. */
static inline int64_t padded_row_bytes(int k)
{
    return term_pitch(k) * ELEMENT_BYTES;
}
