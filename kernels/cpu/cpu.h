/* A product on the CPU, as tasks that may run in any order and on any thread. */
#pragma once

#include "product.h"

/* A task makes up to this many rows of y. */
enum { TASK_ROWS = 64 };

typedef void Task(void *job, size_t index);

typedef struct CpuJob {
    const Product *product;
    float *x; /* [K / 64][M][64], padded with zeros; the caller frees it */
    Task *run;
    size_t tasks;
} CpuJob;

/* False if there is no memory. */
bool cpu_prepare(const Product *product, CpuJob *job);

/* The first three are one source, compiled for different processors. */
Task multiply_portable, multiply_avx2, multiply_avx512, route;
