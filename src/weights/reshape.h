/* A tensor in another shape. */
#pragma once

#include "weights/tensor.h"

/* The same elements in the same order. Unlike a view, any box of it is as cheap to read as one of
 * its operand; it is NULL where that cannot be, as across the axes of a transpose. */
const Tensor *tensor_reshape(Arena *arena, const Tensor *tensor, int rank, const int64_t *dims);
