/* Recipes for the zero points of MatMulNBits and GatherBlockQuantized as DequantizeLinear takes
 * them: [rows, blocks], with an element for each. */
#pragma once

#include "weights/tensor.h"

/* Those that the operators assume if they are given none: 2^(bits - 1). `dtype` is U4 or U8. */
const Tensor *tensor_default_zero_points(Arena *arena, Dtype dtype, int64_t rows, int64_t blocks);

/* U4, from bytes that hold two each, with every row padded to a whole byte. NULL if `padded` does
 * not have that size. */
const Tensor *tensor_unpadded_zero_points(Arena *arena, const Tensor *padded, int64_t rows,
                                          int64_t blocks);
