/* Whether rounding explains how a weight differs from its source. The bounds come from the source
 * and the format, and not from the stored scales, which may be what is damaged. */
#pragma once

#include "rounding/stored.h"

typedef struct Bounds {
    const Grid *grid;    /* of the rounded matrix */
    Dtype precision;     /* the coarsest float type that a value may have been in on its way */
    bool is_requantized; /* it was quantized, and not just copied from codes of the same kind */
    double largest;      /* magnitude in the source, if a scale is shared between rows */
    double slack;        /* multiplies every bound */
} Bounds;

/* Sums over elements: x is the source's, and y the rounded one. */
typedef struct Sums {
    double count, xx, xy;
    double errors;  /* (y - x)^2 */
    double allowed; /* what quantizing would make of `errors` at the most */
} Sums;

void add_sums(Sums *total, Sums more);

/* Tests each element, and each block. Only if the row passes are its sums complete. */
bool row_is_rounded(const Bounds *bounds, const float *source, const float *rounded, int64_t length,
                    Sums *sums);

/* Tests a whole matrix whose rows have passed, where a bias shows that no block would. Sets *fault
 * to the words for what is wrong, or to NULL. */
MUST_CHECK bool check_sums(const Bounds *bounds, Sums sums, const Tensor *source, Arena *arena,
                           const char **fault, Error *err);
