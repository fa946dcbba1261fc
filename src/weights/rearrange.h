/* Recipes that move elements without changing them. They simplify as they compose: two transposes
 * cancel, and neighbouring ranges of one file join into one range. Operands must have axes. */
#pragma once

#include "weights/tensor.h"

const Tensor *tensor_transpose(Arena *arena, const Tensor *tensor, const int64_t *perm);
/* The transpose of the last two axes. */
const Tensor *tensor_matrix_transpose(Arena *arena, const Tensor *tensor);

/* NULL unless the parts agree in type and in all other axes. */
const Tensor *tensor_concat(Arena *arena, Tensors parts, int axis);

/* The slices at `indices` along an axis, in that order. */
const Tensor *tensor_select(Arena *arena, const Tensor *tensor, int axis, const int64_t *indices,
                            int64_t count);

/* A range of the first axis. */
const Tensor *tensor_rows(Arena *arena, const Tensor *tensor, int64_t first, int64_t count);

/* The same bytes with another type and shape, which take as many. */
const Tensor *tensor_view(Arena *arena, const Tensor *tensor, Dtype dtype, int rank,
                          const int64_t *dims);
