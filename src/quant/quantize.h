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
    /* If it was rounded beforehand: its rows as stored_row() lays them out. Else NULL. */
    const Tensor *rounded;
    atomic_uint_least64_t rows, errors; /* of the rows written so far; errors in units of 2^-32 */
} Quantized;

/* `weight` is [N, K], and f32, f16 or bf16. The FP4 formats read it once here. */
Quantized *quantize_weight(Arena *arena, const Tensor *weight, const char *name, Dtype dtype,
                           Encoding encoding, const Workers *workers, Error *err);

/* A Row and its squared relative error in one run of memory, which is aligned for floats. */
size_t stored_row_size(const Quantized *quantized);
Row stored_row(const Quantized *quantized, char *memory);
static inline float *stored_row_error(Row row)
{
    return row.scales + row.blocks;
}

/* Some of a weight's rows, to be rounded as they would be within it. It has no members. */
Quantized *quantized_rows(Arena *arena, const Quantized *whole, int64_t first, int64_t count);
/* A recipe for `rounded`, for where other rows are rounded beforehand. */
const Tensor *plainly_rounded(Arena *arena, const Quantized *quantized);

/* The weight whose codes a tensor is, if quantize_weight() made it; else NULL. */
const Quantized *quantization_of(const Tensor *codes);

/* Adds the member OFFSETS to an affine weight: [N, blocks, 1], what each block's values lack if
 * they are read with the default zero point, 2^(bits - 1). */
const Tensor *add_offsets(Arena *arena, Quantized *quantized);

/* The root mean square of the rows' relative errors. NAN until the codes have been written. */
double quantization_error(const Quantized *quantized);

/* For a row that quantize_row() refuses. Always false. */
bool fail_to_quantize(const Quantized *quantized, Error *err);
