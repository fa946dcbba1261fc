/* mxfp4 in the layout of QMoE: codes [E, K, N / 2], with the even output in the low half of a byte,
 * and E8M0 scales [E, N, K / 32]. The FP4 MatMul has codes [N, K / 2], and E4M3 scales [N, K / 16]
 * that are multiplied by a global scale. Each family here has the members CODES and SCALES. */
#pragma once

#include "quant/quantize.h"

/* From the rows of all experts, one under the other. N is even, and K a multiple of 32. */
const Family *fp4_for_experts(Arena *arena, const Quantized *rows, int64_t experts);

typedef struct Fp4Experts {
    const Tensor *codes, *scales;
    int exponent; /* of the global scale; see fit_fp4_scales() */
} Fp4Experts;

/* Sets the exponent, and *fits to whether E4M3 then holds all the scales. */
MUST_CHECK bool fit_fp4_scales(Fp4Experts *experts, bool *fits, Error *err);
/* The rows of some experts, one under the other. */
const Family *fp4_for_matmul(Arena *arena, Fp4Experts experts, int64_t first, int64_t count);
