/* The C interface of the CUDA kernels. Nothing here allocates or synchronizes, so all of it can be
 * captured in a CUDA graph. Each function returns NULL, or an error message. */
#pragma once

#include "attention.h"
#include "cuda/plan.h"
#include "gather.h"

/* Describes the current device. */
const char *cuda_query_gpu(Gpu *gpu);

/* `scratch` is device memory, aligned to 16 bytes, for the x_scratch_bytes and then the
 * partials_bytes of the plan's footprint. */
const char *cuda_launch_gemm(const Gemm *gemm, Plan plan, Gpu gpu, void *scratch, void *stream);
const char *cuda_launch_gather(const Gather *gather, void *stream);

/* Whether there is a kernel for the step. */
bool cuda_takes_attention(const AttentionStep *step, Gpu gpu);
const char *cuda_launch_attention(const AttentionStep *step, Gpu gpu, void *stream);
