#include "cpu/tasks.h"

#include "min_max.h"

#include <stdlib.h>
#include <string.h>

bool cpu_prepare_tasks(const Gemm *gemm, CpuKernels kernels, CpuTasks *tasks)
{
    int64_t n_tiles = gemm->is_router ? gemm->n : divide_up(gemm->n, PANEL);
    bool is_rounded = gemm->may_round_x && kernels.multiply_int8 && gemm->format->kind == AFFINE;
    size_t panel_size = is_rounded ? sizeof(RoundedPanel) : PANEL * sizeof(float);
    *tasks = (CpuTasks){
        .gemm = gemm,
        .kernels = kernels,
        .packed_x = malloc((size_t)(divide_up(gemm->k, PANEL) * gemm->m) * panel_size),
        .is_rounded = is_rounded,
        .pack_count = (size_t)divide_up(gemm->m, PACK_M),
        .multiply_count = (size_t)(n_tiles * divide_up(gemm->m, TILE_M)),
    };
    return tasks->packed_x != NULL;
}

void pack_task(void *argument, size_t index)
{
    const CpuTasks *tasks = argument;
    int64_t first = (int64_t)index * PACK_M;
    for (int64_t row = first; row < MIN(first + PACK_M, tasks->gemm->m); row++)
        tasks->kernels.pack(tasks, row);
}

static void multiply_tile(const CpuTasks *tasks, Tile tile, const void *weight, TileSums *sums)
{
    for (int strip = 0; strip < STRIPS; strip++)
        memset(sums->at[strip], 0, (size_t)tile.rows * sizeof sums->at[0][0]);
    (tasks->is_rounded ? tasks->kernels.multiply_int8 : tasks->kernels.multiply)(tasks, tile,
                                                                                 weight, sums);
}

void multiply_task(void *argument, size_t index)
{
    const CpuTasks *tasks = argument;
    const Gemm *gemm = tasks->gemm;
    int64_t n_tiles = divide_up(gemm->n, PANEL);
    Tile tile = {.first_m = (int64_t)index / n_tiles * TILE_M, .n_tile = (int64_t)index % n_tiles};
    tile.rows = MIN(TILE_M, gemm->m - tile.first_m);
    TileSums sums, gate;
    multiply_tile(tasks, tile, gemm->weight, &sums);
    if (gemm->gate_weight)
        multiply_tile(tasks, tile, gemm->gate_weight, &gate);
    tasks->kernels.finish(gemm, tile, &sums, &gate);
}
