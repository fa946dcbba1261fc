/* RouterMatMul. The three terms add up to the fp32 weight exactly, and sums are in double. */
#include "base/arena.h"
#include "cpu/cpu.h"
#include "cpu/elements.h"

enum { CHAINS = 8 };

/* A task is one output of a few rows. */
void route(void *argument, size_t index)
{
    const CpuJob *job = argument;
    const Product *product = job->product;
    int64_t output = (int64_t)index % product->n, top = (int64_t)index / product->n * TASK_ROWS;
    int64_t rows = MIN(TASK_ROWS, product->m - top), pitch = term_pitch(product->k);
    double sums[TASK_ROWS][CHAINS] = {{0}};
    for (int64_t first = 0; first < product->k; first += PANEL) {
        double weights[PANEL] = {0};
        for (int64_t term = 0; term < TERMS; term++)
            for (int64_t i = 0; i < MIN(PANEL, product->k - first); i++)
                weights[i] += load_float(BF16, product->weight,
                                         (term * product->n + output) * pitch + first + i);
        const float *x = job->x + first * product->m + top * PANEL;
        for (int64_t row = 0; row < rows; row++, x += PANEL)
            for (int i = 0; i < PANEL; i += CHAINS)
                for (int chain = 0; chain < CHAINS; chain++)
                    sums[row][chain] += x[i + chain] * weights[i + chain];
    }
    for (int64_t row = 0; row < rows; row++) {
        double sum = product->bias ? load_float(F32, product->bias, output) : 0;
        for (int chain = 0; chain < CHAINS; chain++)
            sum += sums[row][chain];
        store_float(F32, product->y, (top + row) * product->n + output, (float)sum);
    }
}
