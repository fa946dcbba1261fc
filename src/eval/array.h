/* The evaluator's values: dense arrays on the heap, one Number to an element. */
#pragma once

#include "ir/ir.h"

enum { MAX_ARRAY = 1 << 23 }; /* elements */

typedef struct Array {
    Dtype dtype;
    int rank;
    int64_t dims[MAX_RANK];
    int64_t count;
    Number *at;
} Array;

typedef enum Outcome {
    EVALUATED,
    INVALID,   /* a runtime would refuse it too, or the evaluator does not cover the case */
    TOO_LARGE, /* it has more elements than the caller allows */
} Outcome;

/* Allocates the elements for the rank and dims that are set, if they are at most `limit`. */
Outcome array_allocate(Array *array, int64_t limit);
void array_free(Array *array);

/* The tensor must be of a number type, and have at most MAX_ARRAY elements and MAX_RANK axes. */
MUST_CHECK bool array_load(Array *array, const Tensor *tensor, Error *err);
const Tensor *array_to_tensor(Arena *arena, const Array *array);

/* The shape of a type, given a size for each role; no elements. */
bool array_of_shape(Array *array, const Type *type, const int64_t sizes[ROLE_COUNT]);
/* The same with the elements that the type tracks. */
bool array_of_elements(Array *array, const Type *type, const int64_t sizes[ROLE_COUNT]);

/* An element as a double, whatever its type. */
static inline double array_real(const Array *array, int64_t index)
{
    return dtype_is_float(array->dtype) ? array->at[index].f : (double)array->at[index].i;
}

/* The shape without its last two axes, which a MatMul broadcasts. The rank is at least 2. */
static inline Array matmul_batch_axes(const Array *array)
{
    Array batch = *array;
    batch.rank -= 2;
    batch.count = count_elements(batch.rank, batch.dims);
    batch.at = NULL;
    return batch;
}

/* Strides count elements. These are an array's own, in row-major order. */
void dense_strides(const Array *array, int64_t strides[MAX_RANK]);
/* The strides that read `from` as if it had the shape of `to`. False if it does not broadcast. */
bool broadcast_strides(const Array *from, const Array *to, int64_t strides[MAX_RANK]);
/* The offset under `strides` of the element at a dense `index`. */
int64_t strided_offset(const Array *shape, const int64_t *strides, int64_t index);
/* Fills `out` from elements that lie at the given strides. */
void copy_strided(Array *out, const Number *first, const int64_t *strides);
