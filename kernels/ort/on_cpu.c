/* Runs a GEMM on the session's intra-op thread pool. */
#include "cpu/tasks.h"
#include "ort/kernel.h"

#include <inttypes.h>
#include <stdlib.h>

void *compute_on_cpu(const OpKernel *kernel, const Gemm *gemm, void *context, const void *y)
{
    (void)y;
    CpuTasks tasks;
    if (!cpu_prepare_tasks(gemm, &tasks))
        return error_status(kernel, "out of memory");
    size_t batches = 0; /* no batching: the pool schedules each task by itself */
    void *status =
        kernel->ort.KernelContext_ParallelFor(context, tasks.run, tasks.count, batches, &tasks);
    free(tasks.packed_x);
    return status;
}

void *gather_on_cpu(const OpKernel *kernel, const Gather *gather, void *context)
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
