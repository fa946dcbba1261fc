#include "cpu/tasks.h"

#include "cpu/elements.h"

#include <stdlib.h>

static TaskFunction *matmul_task_for_this_cpu(void)
{
#ifdef WITH_X86
    if (__builtin_cpu_supports("avx512f"))
        return matmul_task_avx512;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return matmul_task_avx2;
#endif
    return matmul_task_portable;
}

/* NULL if there is no memory. */
static float *pack_x(const Gemm *gemm)
{
    int64_t m = gemm->m, k = gemm->k;
    float *packed = calloc((size_t)(divide_up(k, PANEL) * m), PANEL * sizeof(float));
    if (!packed)
        return NULL;
    for (int64_t row = 0; row < m; row++)
        for (int64_t i = 0; i < k; i++)
            packed[(i / PANEL * m + row) * PANEL + i % PANEL] =
                load_float(gemm->dtype, gemm->x, row * k + i);
    return packed;
}

bool cpu_prepare_tasks(const Gemm *gemm, CpuTasks *tasks)
{
    int64_t n_tiles = gemm->is_router ? gemm->n : divide_up(gemm->n, PANEL);
    *tasks = (CpuTasks){.gemm = gemm,
                        .packed_x = pack_x(gemm),
                        .run = gemm->is_router ? router_task : matmul_task_for_this_cpu(),
                        .count = (size_t)(n_tiles * divide_up(gemm->m, TILE_M))};
    return tasks->packed_x != NULL;
}
