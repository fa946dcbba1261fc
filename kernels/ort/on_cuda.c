/* Runs the kernels on the CUDA provider's stream. */
#include "cuda/launch.h"
#include "ort/kernel.h"

/* Scratch memory comes from ONNX Runtime's arena for this stream. So it can be freed while the
 * kernel still runs, and it keeps its address when a CUDA graph is replayed. */
static void *multiply(const OpKernel *kernel, const Gemm *gemm, void *context, const void *y)
{
    const Ort *ort = &kernel->ort;
    if (((uintptr_t)gemm->weight | (uintptr_t)gemm->gate_weight) % CHUNK_BYTES != 0)
        return error_status(kernel, "the weight's address must be a multiple of 16");
    if (gemm->scale_dtype != NO_DTYPE && gemm->scale_dtype != gemm->dtype)
        return error_status(kernel, "on CUDA the scales must have the type of X");
    Gpu gpu;
    const char *error = cuda_query_gpu(&gpu);
    if (error)
        return error_status(kernel, "CUDA: %s", error);
    Plan plan = plan_gemm(gemm, gpu);
    Footprint footprint = plan_footprint(gemm, plan, gpu);
    size_t scratch_bytes = (size_t)(footprint.x_scratch_bytes + footprint.partials_bytes);

    void *stream, *scratch = NULL, *allocator = NULL, *status = NULL;
    TRY(ort->KernelContext_GetGPUComputeStream(context, &stream));
    if (scratch_bytes) {
        const void *memory_info;
        TRY(ort->GetTensorMemoryInfo(y, &memory_info));
        TRY(ort->KernelContext_GetAllocator(context, memory_info, &allocator));
        status = ort->KernelContext_GetScratchBuffer(context, memory_info, scratch_bytes, &scratch);
    }
    if (!status) {
        error = cuda_launch_gemm(gemm, plan, gpu, scratch, stream);
        status = scratch ? ort->AllocatorFree(allocator, scratch) : NULL;
    }
    if (allocator)
        ort->ReleaseAllocator(allocator);
    if (status)
        return status;
    return error ? error_status(kernel, "CUDA: %s", error) : NULL;
}

static void *gather_rows(const OpKernel *kernel, const Gather *gather, void *context)
{
    void *stream;
    TRY(kernel->ort.KernelContext_GetGPUComputeStream(context, &stream));
    const char *error = cuda_launch_gather(gather, stream);
    return error ? error_status(kernel, "CUDA: %s", error) : NULL;
}

static void *attend(const OpKernel *kernel, const AttentionStep *step, void *context, bool *is_done)
{
    Gpu gpu;
    void *stream;
    TRY(kernel->ort.KernelContext_GetGPUComputeStream(context, &stream));
    const char *error = cuda_query_gpu(&gpu);
    *is_done = !error && cuda_takes_attention(step, gpu);
    if (*is_done)
        error = cuda_launch_attention(step, gpu, stream);
    return error ? error_status(kernel, "CUDA: %s", error) : NULL;
}

const Provider ON_CUDA = {
    .name = "CUDAExecutionProvider", .multiply = multiply, .gather = gather_rows, .attend = attend};
