/* How a weight is to be stored: a format, and all that the format leaves open. */
#pragma once

#include "abi/dtype.h"
#include "abi/format.h"
#include "base/arena.h"

#include <stdbool.h>

typedef struct Encoding {
    const Format *format; /* NULL if the weight stays in float */
    int64_t block;
    bool is_symmetric; /* an integer format without zero points, which are then 2^(bits - 1) */
} Encoding;

/* `block` may be 0 for the default. It and `is_symmetric` apply to the integer formats only. */
Encoding make_encoding(const Format *format, int64_t block, bool is_symmetric);

static inline bool has_zero_points(Encoding encoding)
{
    return encoding.format->kind == AFFINE && !encoding.is_symmetric;
}

static inline bool encodings_equal(Encoding a, Encoding b)
{
    return a.format == b.format && a.block == b.block && a.is_symmetric == b.is_symmetric;
}

/* The largest gap between neighbouring values, relative to the largest magnitude in their block. */
double widest_step(FormatKind kind, int bits);
