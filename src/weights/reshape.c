#include "weights/reshape.h"

#include "weights/convert.h"
#include "weights/rearrange.h"

/* The first axis from `axis` on that is not a unit axis. The last axis never counts as one. */
static int skip_unit_axes(int rank, const int64_t *dims, int axis)
{
    while (axis < rank - 1 && dims[axis] == 1)
        axis++;
    return axis;
}

/* For a shape with as many elements as the tensor has. */
static bool differs_by_unit_axes(const Tensor *tensor, int rank, const int64_t *dims)
{
    int own = 0, other = 0;
    while (own < tensor->rank && other < rank) {
        own = skip_unit_axes(tensor->rank, tensor->dims, own);
        other = skip_unit_axes(rank, dims, other);
        if (tensor->dims[own] != dims[other])
            return false;
        own++;
        other++;
    }
    return own == tensor->rank && other == rank;
}

static bool read_without_unit_axes(const Tensor *tensor, const Box *box, char *out, Error *err)
{
    const Tensor *of = tensor->context;
    Box inner = tensor_box(of);
    int other = 0;
    for (int own = 0; own < of->rank; own++) {
        own = skip_unit_axes(of->rank, of->dims, own);
        other = skip_unit_axes(tensor->rank, tensor->dims, other);
        inner.start[own] = box->start[other];
        inner.extent[own] = box->extent[other];
        inner.stride[own] = box->stride[other];
        other++;
    }
    return tensor_read(of, &inner, out, err);
}

static bool read_stacked_rows(const Tensor *tensor, const Box *box, char *out, Error *err)
{
    const Tensor *stack = tensor->context;
    int64_t height = stack->dims[1], end = box->start[0] + box->extent[0];
    for (int64_t row = box->start[0], count; row < end; row += count) {
        count = MIN(end - row, height - row % height);
        Box part = {.rank = 3,
                    .item = box->item,
                    .start = {row / height, row % height, box->start[1]},
                    .extent = {1, count, box->extent[1]},
                    .stride = {(size_t)count * box->stride[0], box->stride[0], box->stride[1]}};
        if (!tensor_read(stack, &part, out + (size_t)(row - box->start[0]) * box->stride[0], err))
            return false;
    }
    return true;
}

const Tensor *tensor_stack_rows(Arena *arena, const Tensor *stack)
{
    const int64_t dims[] = {stack->dims[0] * stack->dims[1], stack->dims[2]};
    const Tensor *rows = tensor_reshape(arena, stack, 2, dims);
    return rows ? rows : tensor_computed(arena, stack->dtype, 2, dims, read_stacked_rows, stack);
}

const Tensor *tensor_stack_matrix(Arena *arena, const Tensor *stack, int64_t index)
{
    if (stack->recipe == RECIPE_TRANSPOSE && stack->transpose.perm[0] == 0)
        return tensor_matrix_transpose(arena,
                                       tensor_stack_matrix(arena, stack->transpose.of, index));
    return tensor_reshape(arena, tensor_rows(arena, stack, index, 1), stack->rank - 1,
                          stack->dims + 1);
}

const Tensor *tensor_stack_of_one(Arena *arena, const Tensor *matrix)
{
    if (matrix->recipe == RECIPE_TRANSPOSE)
        return tensor_matrix_transpose(arena, tensor_stack_of_one(arena, matrix->transpose.of));
    return tensor_reshape(arena, matrix, 3, (int64_t[]){1, matrix->dims[0], matrix->dims[1]});
}

const Tensor *tensor_reshape(Arena *arena, const Tensor *tensor, int rank, const int64_t *dims)
{
    if (!tensor_has_axes(tensor) || rank < 1 || rank > MAX_RANK ||
        count_elements(rank, dims) != tensor_count(tensor))
        return NULL;
    if (tensor->recipe == RECIPE_FILE)
        return tensor_view(arena, tensor, tensor->dtype, rank, dims);
    if (tensor->recipe == RECIPE_MEMORY)
        return tensor_in_memory(arena, tensor->dtype, rank, dims, tensor->bytes);
    if (tensor->recipe == RECIPE_CONVERT) {
        const Tensor *of = tensor_reshape(arena, tensor->convert.of, rank, dims);
        return of ? tensor_saturate(arena, of, tensor->dtype, tensor->convert.name,
                                    tensor->convert.limit)
                  : NULL;
    }
    return differs_by_unit_axes(tensor, rank, dims)
               ? tensor_computed(arena, tensor->dtype, rank, dims, read_without_unit_axes, tensor)
               : NULL;
}
