/* The recipe for a vector or a matrix whose rows and columns are each multiplied by a factor. */
#pragma once

#include "weights/tensor.h"

/* In f32, from any type that tensor_convert() takes. Either list may be NULL, and is borrowed. A
 * vector is one row. */
const Tensor *tensor_scaled(Arena *arena, const Tensor *tensor, const float *row_factors,
                            const float *column_factors, const char *name);
