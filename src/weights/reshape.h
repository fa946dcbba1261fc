/* A tensor in another shape. */
#pragma once

#include "weights/tensor.h"

/* The same elements in the same order. Unlike a view, any box of it is as cheap to read as one of
 * its operand; it is NULL where that cannot be, as across the axes of a transpose. */
const Tensor *tensor_reshape(Arena *arena, const Tensor *tensor, int rank, const int64_t *dims);

/* These work for every recipe. A stack is [E, N, K]. */

/* [E * N, K] */
const Tensor *tensor_stack_rows(Arena *arena, const Tensor *stack);
/* [N, K] */
const Tensor *tensor_stack_matrix(Arena *arena, const Tensor *stack, int64_t index);
/* [1, N, K] */
const Tensor *tensor_stack_of_one(Arena *arena, const Tensor *matrix);
