/* The arguments of one call of QuantizedMatMul, FusedQuantizedMatMul or RouterMatMul, already
 * checked. Without the operands that may be NULL it is a plain product.
 *
 *     n[M, K] = x / sqrt(mean(x^2) + epsilon) * gain[K]
 *     y[M, N] = (n @ weight[N, K]^T * factor + bias[N]) * silu(n @ gate_weight^T * gate_factor)
 *               + residual[M, N]
 *
 * abi/panel.h describes the weight of each operator, and defines panel, strip, lane and term. */
#pragma once

#include "abi/dtype.h"
#include "abi/panel.h"

/* tests/support/cuda_kernels.py mirrors this struct, field by field. */
typedef struct Gemm {
    const Format *format;                      /* QuantizedMatMul only */
    const void *x, *weight, *bias;             /* the bias may be NULL */
    const void *gain, *gate_weight, *residual; /* so may these */
    void *y;
    int m, n, k;               /* from 1 to LARGEST_SIZE */
    int block_size;            /* QuantizedMatMul only: this many weights along K share a scale */
    float factor, gate_factor; /* the per-tensor scales of the FP4 formats, and otherwise 1 */
    float epsilon;
    Dtype dtype;             /* of x; for QuantizedMatMul also of y and the other floats */
    Dtype scale_dtype;       /* integer formats only */
    bool is_weight_constant; /* and the gate's and the gain: no earlier kernel still writes them */
    bool is_router;          /* RouterMatMul, whose bias and y are f32; else QuantizedMatMul */
    bool may_round_x;        /* to int8, which only the CPU does */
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
