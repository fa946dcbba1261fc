/* A GEMM on the CPU, as two batches of tasks: the first packs x, and the second multiplies. The
 * tasks of a batch may run in any order and on any thread. */
#pragma once

#include "gemm.h"

#include <stdalign.h>

/* A task packs up to PACK_M rows of x, or computes up to TILE_M rows by 64 outputs of y. */
enum { PACK_M = 16, TILE_M = 64, VECTOR_ALIGNMENT = 64 };

/* 64 inputs of one row of x, rounded to int8 in the weight's blocks. Each four codes are in the
 * order of the four bytes of a lane's word; see matmul_int8.c. */
typedef struct RoundedPanel {
    int8_t codes[PANEL];
    float scales[K_STEPS], sums[K_STEPS]; /* of each block's codes */
} RoundedPanel;

/* The sums of one tile. Of a strip's outputs, the even ones come first. */
typedef struct TileSums {
    alignas(VECTOR_ALIGNMENT) float at[STRIPS][TILE_M][STRIP];
} TileSums;

typedef struct Tile {
    int64_t first_m, rows;
    int64_t n_tile; /* its first output is 64 times this */
} Tile;

typedef struct CpuTasks CpuTasks;
typedef void PackFunction(const CpuTasks *tasks, int64_t row);
/* sums += x @ weight^T */
typedef void MultiplyFunction(const CpuTasks *tasks, Tile tile, const void *weight, TileSums *sums);
/* Writes the tile of y. Without a gate, `gate` is not read. */
typedef void FinishFunction(const Gemm *gemm, Tile tile, const TileSums *sums,
                            const TileSums *gate);

typedef struct CpuKernels {
    PackFunction *pack;
    MultiplyFunction *multiply;
    MultiplyFunction *multiply_int8; /* or NULL */
    FinishFunction *finish;
} CpuKernels;

struct CpuTasks {
    const Gemm *gemm;
    CpuKernels kernels;
    /* x as [K / 64][M], padded with zeros: of RoundedPanel, or else of 64 floats. The caller frees
     * it. */
    void *packed_x;
    bool is_rounded;
    size_t pack_count, multiply_count;
};

/* False if there is no memory. */
bool cpu_prepare_tasks(const Gemm *gemm, CpuKernels kernels, CpuTasks *tasks);

/* `tasks` is a CpuTasks. This is the signature that ONNX Runtime's ParallelFor takes. */
typedef void TaskFunction(void *tasks, size_t index);
TaskFunction pack_task, multiply_task, router_task;
