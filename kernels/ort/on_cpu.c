#include "cpu/cpu.h"
#include "ort/kernel.h"

#include <stdlib.h>

void *run_on_cpu(const Kernel *kernel, const Product *product, void *context, const void *y)
{
    (void)y;
    CpuJob job;
    if (!cpu_prepare(product, &job))
        return refuse(kernel, "out of memory");
    void *status = kernel->ort.KernelContext_ParallelFor(context, job.run, job.tasks, 0, &job);
    free(job.x);
    return status;
}
