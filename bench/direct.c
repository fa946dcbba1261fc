/* The CUDA kernels without ONNX Runtime, for tests/support/cuda_kernels.py. Each result is NULL or
 * an error message. */
#include "cuda/launch.h"

const char *direct_plan(Gemm *gemm, const char *format, Plan *plan, Footprint *footprint);
const char *direct_run(const Gemm *gemm, const Plan *plan, void *scratch, void *stream);
const char *direct_attend(const AttentionStep *step, void *stream);

static Gpu gpu;

/* Completes `gemm` as a QuantizedMatMul in `format`, or as a RouterMatMul if that is NULL. Makes a
 * plan if `plan` is all zeros. */
const char *direct_plan(Gemm *gemm, const char *format, Plan *plan, Footprint *footprint)
{
    const char *error = cuda_query_gpu(&gpu);
    if (error)
        return error;
    gemm->is_router = format == NULL;
    gemm->format = gemm->is_router ? NULL : format_named(format);
    if (plan->stages == 0)
        *plan = plan_gemm(gemm, gpu);
    *footprint = plan_footprint(gemm, *plan, gpu);
    return footprint->shared_bytes > gpu.max_shared_bytes ? "the plan needs too much shared memory"
                                                          : NULL;
}

const char *direct_run(const Gemm *gemm, const Plan *plan, void *scratch, void *stream)
{
    return cuda_launch_gemm(gemm, *plan, gpu, scratch, stream);
}

const char *direct_attend(const AttentionStep *step, void *stream)
{
    const char *error = cuda_query_gpu(&gpu);
    if (error)
        return error;
    return cuda_takes_attention(step, gpu) ? cuda_launch_attention(step, gpu, stream)
                                           : "there is no kernel for this step";
}
