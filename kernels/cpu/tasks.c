#include "cpu/tasks.h"

#include "min_max.h"

#include <stdlib.h>
#include <string.h>

#ifdef WITH_X86
#include <cpuid.h>

bool has_avx_vnni(void)
{
    enum { EXTENDED_FEATURES = 7, AVX_VNNI = 1 << 4 };
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid_count(EXTENDED_FEATURES, 1, &eax, &ebx, &ecx, &edx) && (eax & AVX_VNNI);
}
#endif

CpuKernels select_cpu_kernels(void)
{
    CpuKernels kernels = {pack_portable, multiply_portable, NULL, finish_portable};
#ifdef WITH_X86
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return kernels;
    kernels = (CpuKernels){pack_avx2, multiply_avx2, multiply_int8_avx2, finish_avx2};
    if (has_avx_vnni())
        kernels.multiply_int8 = multiply_int8_avx_vnni;
    if (__builtin_cpu_supports("avx512f"))
        kernels.multiply = multiply_avx512;
    if (__builtin_cpu_supports("avx512vnni"))
        kernels.multiply_int8 = multiply_int8_avx512_vnni;
#endif
    return kernels;
}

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
