/* The arguments of one call of QuantizedMatMul or RouterMatMul, already checked:
 *
 *     y[M, N] = x[M, K] @ weight[N, K]^T * factor + bias[N]
 *
 * abi/panel.h describes the weight of each operator, and defines panel, strip, lane and term. */
#pragma once

#include "abi/dtype.h"
#include "abi/panel.h"

/* tests/support/cuda_kernels.py mirrors this struct, field by field. */
typedef struct Gemm {
    const Format *format;          /* QuantizedMatMul only */
    const void *x, *weight, *bias; /* the bias may be NULL */
    void *y;
    int m, n, k;             /* from 1 to LARGEST_SIZE */
    int block_size;          /* QuantizedMatMul only: this many weights along K share a scale */
    float factor;            /* the per-tensor scale of the FP4 formats, and otherwise 1 */
    Dtype dtype;             /* of x; for QuantizedMatMul also of the bias and y */
    Dtype scale_dtype;       /* integer formats only */
    bool is_weight_constant; /* an initializer, so no earlier kernel is still writing it */
    bool is_router;          /* RouterMatMul, whose bias and y are f32; else QuantizedMatMul */
} Gemm;

/* The kernels go through a panel in steps of 16 along K: the K of one mma instruction, and the
 * smallest block size. A step is four of a lane's pairs. */
enum { K_STEP = 16, K_STEPS = PANEL / K_STEP, PAIRS_PER_STEP = PAIRS / K_STEPS };

/* step * K_STEP / block_size, without dividing by a variable. The size is 16, 32 or 64. */
#define BLOCK_OF_STEP(step, block_size) ((step) >> (block_size) / 32)

/* Of an integer format's scale, which is f32, f16 or bf16. */
#define SCALE_BYTES(dtype) ((dtype) == F32 ? 4 : 2)

static inline StripLayout gemm_strip_layout(const Gemm *gemm)
{
    return strip_layout(gemm->format, gemm->block_size, SCALE_BYTES(gemm->scale_dtype));
}
