/* The shape of each operator's results, from those of its operands; element types come from its
 * schema. The same rules serve symbolic inference and the evaluator. What they cannot tell stays
 * unknown. */
#pragma once

#include "shapes/call.h"

/* As a Type, but it holds its dims itself. */
typedef struct Shape {
    Dtype dtype;
    int rank;
    Dim dims[MAX_RANK];
    Dtype item_dtype;
} Shape;

/* When two different symbolic sizes are broadcast together, either might be 1, so the result is
 * unknown. With `optimistic` it is the one that comes from the graph's inputs, and the caller must
 * check that on real sizes. */
Shape result_shape(Call call, int result, bool optimistic);
