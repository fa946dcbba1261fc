/* RouterMatMul on the CPU. It adds the three bf16 terms up again, which gives the f32 weight
 * exactly, and accumulates in double. A task computes one output for up to TILE_M rows. */
#include "cpu/elements.h"
#include "cpu/tasks.h"
#include "min_max.h"

/* Independent sums for each row, so that the compiler can vectorize along K. */
enum { ACCUMULATORS = 8 };

/* Adds output n's weights for the panel that starts at `first_k` to `weights`. */
static void add_terms(const Gemm *gemm, int64_t n, int64_t first_k, double weights[PANEL])
{
    int64_t pitch = term_pitch(gemm->k), count = MIN(PANEL, gemm->k - first_k);
    for (int64_t term = 0; term < ROUTER_TERMS; term++)
        for (int64_t i = 0; i < count; i++)
            weights[i] +=
                load_float(BF16, gemm->weight, (term * gemm->n + n) * pitch + first_k + i);
}

void router_task(void *argument, size_t index)
{
    const CpuTasks *tasks = argument;
    const Gemm *gemm = tasks->gemm;
    int64_t n = (int64_t)index % gemm->n, first_m = (int64_t)index / gemm->n * TILE_M;
    int64_t rows = MIN(TILE_M, gemm->m - first_m);
    double sums[TILE_M][ACCUMULATORS] = {{0}};
    for (int64_t first_k = 0; first_k < gemm->k; first_k += PANEL) {
        double weights[PANEL] = {0};
        add_terms(gemm, n, first_k, weights);
        const float *x = (const float *)tasks->packed_x + first_k * gemm->m + first_m * PANEL;
        for (int64_t row = 0; row < rows; row++) {
            for (int i = 0; i < PANEL; i += ACCUMULATORS)
                for (int j = 0; j < ACCUMULATORS; j++)
                    sums[row][j] += x[i + j] * weights[i + j];
            x += PANEL;
        }
    }
    for (int64_t row = 0; row < rows; row++) {
        double sum = gemm->bias ? load_float(F32, gemm->bias, n) : 0;
        for (int j = 0; j < ACCUMULATORS; j++)
            sum += sums[row][j];
        store_float(F32, gemm->y, (first_m + row) * gemm->n + n, (float)sum);
    }
}
