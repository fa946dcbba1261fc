/* Runs a GEMM on the session's intra-op thread pool. */
#include "ort/kernel.h"

#include <inttypes.h>
#include <stdlib.h>

static void *run_tasks(const OpKernel *kernel, void *context, TaskFunction *task, size_t count,
                       CpuTasks *tasks)
{
    size_t batches = 0; /* no batching: the pool schedules each task by itself */
    return kernel->ort.KernelContext_ParallelFor(context, task, count, batches, tasks);
}

static void *multiply(const OpKernel *kernel, const Gemm *gemm, void *context, const void *y)
{
    (void)y;
    CpuTasks tasks;
    if (!cpu_prepare_tasks(gemm, kernel->cpu_kernels, &tasks))
        return error_status(kernel, "out of memory");
    void *status = run_tasks(kernel, context, pack_task, tasks.pack_count, &tasks);
    if (!status)
        status = run_tasks(kernel, context, gemm->is_router ? router_task : multiply_task,
                           tasks.multiply_count, &tasks);
    free(tasks.packed_x);
    return status;
}

static void *gather_rows(const OpKernel *kernel, const Gather *gather, void *context)
{
    (void)context;
    for (int64_t i = 0; i < gather->count; i++)
        if (!is_in_table(gather, gather->indices[i]))
            return error_status(kernel, "index %" PRId64 " is outside the table's %" PRId64 " rows",
                                gather->indices[i], gather->n);
    for (int64_t at = 0; at < gather->count * gather->k; at++)
        gather->y[at] = gathered_element(gather, at);
    return NULL;
}

const Provider ON_CPU = {
    .name = "CPUExecutionProvider", .multiply = multiply, .gather = gather_rows};
