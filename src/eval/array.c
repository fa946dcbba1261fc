#include "eval/array.h"

#include "shapes/call.h"

#include <stdlib.h>
#include <string.h>

Outcome array_allocate(Array *array, int64_t limit)
{
    array->count = count_elements(array->rank, array->dims);
    if (array->count < 0 || array->count > limit)
        return TOO_LARGE;
    array->at = reallocate(NULL, (size_t)array->count, sizeof *array->at);
    return EVALUATED;
}

void array_free(Array *array)
{
    free(array->at);
    array->at = NULL;
}

bool array_load(Array *array, const Tensor *tensor, Error *err)
{
    *array = (Array){.dtype = tensor->dtype, .rank = tensor->rank, .count = tensor_count(tensor)};
    memcpy(array->dims, tensor->dims, (size_t)tensor->rank * sizeof *tensor->dims);
    void *bytes = reallocate(NULL, tensor->size, 1);
    bool ok = tensor_load(tensor, bytes, err);
    array->at = ok ? reallocate(NULL, (size_t)array->count, sizeof *array->at) : NULL;
    for (int64_t i = 0; ok && i < array->count; i++)
        array->at[i] = number_load(tensor->dtype, bytes, (size_t)i);
    free(bytes);
    return ok;
}

const Tensor *array_to_tensor(Arena *arena, const Array *array)
{
    void *bytes = arena_alloc(arena, (size_t)array->count, dtype_bits(array->dtype) / 8);
    for (int64_t i = 0; i < array->count; i++)
        number_store(array->dtype, bytes, (size_t)i, array->at[i]);
    return tensor_in_memory(arena, array->dtype, array->rank, array->dims, bytes);
}

bool array_of_shape(Array *array, const Type *type, const int64_t sizes[ROLE_COUNT])
{
    *array = (Array){.dtype = type->dtype, .rank = type->rank};
    for (int i = 0; i < type->rank; i++)
        if (!dim_evaluate(type->dims[i], sizes, &array->dims[i]))
            return false;
    array->count = count_elements(type->rank, array->dims);
    return type->rank != UNKNOWN_RANK && array->count >= 0;
}

bool array_of_elements(Array *array, const Type *type, const int64_t sizes[ROLE_COUNT])
{
    if (!type->elements || !array_of_shape(array, type, sizes) ||
        array_allocate(array, MAX_TRACKED) != EVALUATED)
        return false;
    for (int64_t i = 0; i < array->count; i++) {
        if (!dim_evaluate(type->elements[i], sizes, &array->at[i].i)) {
            array_free(array);
            return false;
        }
    }
    return true;
}

void dense_strides(const Array *array, int64_t strides[MAX_RANK])
{
    int64_t stride = 1;
    for (int axis = array->rank - 1; axis >= 0; axis--) {
        strides[axis] = stride;
        stride *= array->dims[axis];
    }
}

bool broadcast_strides(const Array *from, const Array *to, int64_t strides[MAX_RANK])
{
    int64_t dense[MAX_RANK];
    dense_strides(from, dense);
    for (int axis = 0; axis < to->rank; axis++) {
        int from_axis = axis - (to->rank - from->rank);
        bool repeats = from_axis < 0 || from->dims[from_axis] == 1;
        if (!repeats && from->dims[from_axis] != to->dims[axis])
            return false;
        strides[axis] = repeats ? 0 : dense[from_axis];
    }
    return from->rank <= to->rank;
}

int64_t strided_offset(const Array *shape, const int64_t *strides, int64_t index)
{
    int64_t offset = 0;
    for (int axis = shape->rank - 1; axis >= 0 && index; axis--) {
        offset += index % shape->dims[axis] * strides[axis];
        index /= shape->dims[axis];
    }
    return offset;
}

void copy_strided(Array *out, const Number *first, const int64_t *strides)
{
    /* The inner loop runs along the last axis that is longer than 1. */
    int inner = out->rank - 1;
    while (inner > 0 && out->dims[inner] == 1)
        inner--;
    bool is_scalar = inner < 0;
    int64_t length = is_scalar ? 1 : out->dims[inner];
    int64_t step = is_scalar ? 0 : strides[inner];
    for (int64_t row = 0; row < out->count; row += length) {
        const Number *from = first + strided_offset(out, strides, row);
        for (int64_t i = 0; i < length; i++)
            out->at[row + i] = from[i * step];
    }
}
