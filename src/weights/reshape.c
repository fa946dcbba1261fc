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
