/* Quantizes in blocks: searches for the scales that leave the least squared error. */
#pragma once

#include "abi/dtype.h"
#include "abi/format.h"
#include "base/arena.h"
#include "quant/encoding.h"
#include "quant/grid.h"

/* A row in blocks, with nothing packed. */
typedef struct Row {
    size_t blocks, block;
    uint8_t *codes;
    float *scales; /* AFFINE and MXFP8 */
    /* AFFINE: zero points. The FP4 formats: scales as E4M3, to be multiplied by the tensor's
     * global scale. */
    uint8_t *bytes;
} Row;

Row row_new(Arena *arena, size_t blocks, size_t block);

/* An FP4 format's global scale for a whole tensor, from its largest magnitude. */
float choose_global_scale(const Format *format, float largest);

/* `x` fills the row's blocks, and `scale_dtype` is the type in which an affine scale is stored.
 * Returns the squared relative error, or NAN if an element or its square is not finite. */
double quantize_row(Encoding encoding, Dtype scale_dtype, float global_scale, const float *x,
                    Row row);

/* What a code of F4E2M1 or F8E4M3 stands for. */
float small_float_value(Dtype dtype, uint8_t code);
/* The code that is nearest to a number. */
uint8_t small_float_code(Dtype dtype, float x);
