#include "cpu/cpu.h"

#include "cpu/elements.h"

#include <stdlib.h>

static Task *matmul_for_this_processor(void)
{
#ifdef WITH_X86
    if (__builtin_cpu_supports("avx512f"))
        return multiply_avx512;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return multiply_avx2;
#endif
    return multiply_portable;
}

bool cpu_prepare(const Product *product, CpuJob *job)
{
    int64_t m = product->m, k = product->k;
    int64_t columns = product->format ? divide_up(product->n, PANEL) : product->n;
    *job = (CpuJob){.product = product,
                    .x = calloc((size_t)(divide_up(k, PANEL) * m), PANEL * sizeof(float)),
                    .run = product->format ? matmul_for_this_processor() : route,
                    .tasks = (size_t)(columns * divide_up(m, TASK_ROWS))};
    for (int64_t row = 0; job->x && row < m; row++)
        for (int64_t i = 0; i < k; i++)
            job->x[(i / PANEL * m + row) * PANEL + i % PANEL] =
                load_float(product->dtype, product->x, row * k + i);
    return job->x;
}
