/* A GEMM on the CPU, cut into tasks that may run in any order and on any thread. */
#pragma once

#include "gemm.h"

/* A task computes up to this many rows of y. */
enum { TILE_M = 64 };

/* `tasks` is a CpuTasks. This is the signature that ONNX Runtime's ParallelFor takes. */
typedef void TaskFunction(void *tasks, size_t index);

typedef struct CpuTasks {
    const Gemm *gemm;
    float *packed_x;   /* x in f32, as [K / 64][M][64], padded with zeros; the caller frees it */
    TaskFunction *run; /* to be called with each index below `count` */
    size_t count;
} CpuTasks;

/* Packs x and selects the kernel. False if there is no memory. */
bool cpu_prepare_tasks(const Gemm *gemm, CpuTasks *tasks);

/* matmul.c, compiled for each instruction set. */
TaskFunction matmul_task_portable, matmul_task_avx2, matmul_task_avx512;
TaskFunction router_task;
