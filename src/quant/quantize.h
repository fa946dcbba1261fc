/* Recipes for a weight quantized in blocks along its rows, in the layouts of ONNX Runtime's
 * operators. */
#pragma once

#include "quant/blocks.h"
#include "weights/family.h"
#include "weights/tiles.h"

#include <stdatomic.h>

/* The members of a quantized weight. */
enum { CODES, SCALES, ZERO_POINTS, OFFSETS };

typedef struct Quantized {
    Family family;        /* its members: CODES, SCALES and, if it has any, ZERO_POINTS */
    const Tensor *weight; /* [N, K], in float */
    Encoding encoding;
    const char *name;
    const char *role;   /* for reports, like the layer; or NULL */
    int layer;          /* or negative */
    int64_t blocks;     /* of a row */
    Dtype dtype;        /* of the values that the codes stand for, and so of affine scales */
    float global_scale; /* of the FP4 formats */
    atomic_uint_least64_t rows, errors; /* of the rows written so far; errors in units of 2^-32 */
} Quantized;

/* `weight` is [N, K], and f32, f16 or bf16. The FP4 formats read it once here. */
Quantized *quantize_weight(Arena *arena, const Tensor *weight, const char *name, Dtype dtype,
                           Encoding encoding, const Workers *workers, Error *err);

/* The weight whose codes a tensor is, if quantize_weight() made it; else NULL. */
const Quantized *quantization_of(const Tensor *codes);

/* Adds the member OFFSETS to an affine weight: [N, blocks, 1], what each block's values lack if
 * they are read with the default zero point, 2^(bits - 1). */
const Tensor *add_offsets(Arena *arena, Quantized *quantized);

/* The root mean square of the rows' relative errors. NAN until the codes have been written. */
double quantization_error(const Quantized *quantized);
