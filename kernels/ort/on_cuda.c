#include "cuda/launch.h"
#include "ort/kernel.h"

/* Scratch comes from the runtime's arena for this stream. So it can be given back while the kernel
 * still runs, and it keeps its address under a captured graph. */
void *run_on_cuda(const Kernel *kernel, const Product *product, void *context, const void *y)
{
    const Ort *ort = &kernel->ort;
    if ((uintptr_t)product->weight % 16)
        return refuse(kernel, "the weight's address must be a multiple of 16");
    if (product->scale_dtype && product->scale_dtype != product->dtype)
        return refuse(kernel, "on CUDA the scales must have the type of X");
    Chip chip;
    const char *error = cuda_chip(&chip);
    if (error)
        return refuse(kernel, "CUDA: %s", error);
    Plan plan = plan_product(product, chip);
    Footprint footprint = footprint_of(product, plan, chip);
    size_t size = (size_t)(footprint.x_scratch + footprint.parts_scratch);

    void *stream, *scratch = NULL, *allocator = NULL, *status = NULL;
    TRY(ort->KernelContext_GetGPUComputeStream(context, &stream));
    if (size) {
        const void *memory;
        TRY(ort->GetTensorMemoryInfo(y, &memory));
        TRY(ort->KernelContext_GetAllocator(context, memory, &allocator));
        status = ort->KernelContext_GetScratchBuffer(context, memory, size, &scratch);
    }
    if (!status) {
        error = cuda_multiply(product, plan, chip, scratch, stream);
        status = scratch ? ort->AllocatorFree(allocator, scratch) : NULL;
    }
    if (allocator)
        ort->ReleaseAllocator(allocator);
    return status || !error ? status : refuse(kernel, "CUDA: %s", error);
}
