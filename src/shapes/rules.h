/* The shape of each operator's results, from those of its operands; element types come from its
 * schema. The same rules serve symbolic inference and the evaluator. What they cannot tell stays
 * unknown. */
#pragma once

#include "shapes/call.h"

typedef struct Shape {
    Dtype dtype;
    int rank;
    Dim dims[MAX_RANK];
    Dtype item_dtype;
} Shape;

/* When two different symbolic sizes are broadcast together, either might be 1. A `optimistic` rule
 * takes the one that comes from the graph's inputs; the caller must check that on real sizes. */
Shape result_shape(Call call, int result, bool optimistic);
