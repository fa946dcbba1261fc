/* Quantizes in blocks: searches for the scales that leave the least squared error. */
#pragma once

#include "abi/dtype.h"
#include "abi/format.h"
#include "base/arena.h"
#include "quant/encoding.h"
#include "quant/grid.h"
#include "quant/row.h"

/* An FP4 format's global scale for a whole tensor, from its largest magnitude. */
float choose_global_scale(const Format *format, float largest);

/* `x` fills the row's blocks, and `scale_dtype` is the type in which an affine scale is stored.
 * Returns the squared relative error, or NAN if an element or its square is not finite. */
double quantize_row(Encoding encoding, Dtype scale_dtype, float global_scale, const float *x,
                    Row row);
