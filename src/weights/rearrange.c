#include "weights/rearrange.h"

#include "weights/transpose.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* A slab is what a recipe reads of its operand at a time. It should stay in the L2 cache. */
enum { SLAB_BYTES = 512 << 10, SLAB_ROWS = 64 };

/* The `index`th plane of a box: one element on every axis but `a` and `b`. Adds its place in
 * memory to *memory. */
static Box plane_of(const Box *box, int a, int b, int64_t index, char **memory)
{
    Box plane = *box;
    for (int axis = box->rank - 1; axis >= 0; axis--) {
        if (axis == a || axis == b)
            continue;
        int64_t at = index % box->extent[axis];
        index /= box->extent[axis];
        plane.start[axis] += at;
        plane.extent[axis] = 1;
        *memory += (size_t)at * box->stride[axis];
    }
    return plane;
}

/* Reads a plane of `of` whose axis `rows` is contiguous in memory, and whose last axis is not. */
static bool read_transposed_plane(const Tensor *of, const Box *plane, int rows, char *out,
                                  char *scratch, Error *err)
{
    int last = plane->rank - 1;
    int64_t width = SLAB_BYTES / SLAB_ROWS / (int64_t)plane->item;
    for (int64_t column = 0; column < plane->extent[last]; column += width) {
        for (int64_t row = 0; row < plane->extent[rows]; row += SLAB_ROWS) {
            Box slab = *plane;
            slab.start[rows] += row;
            slab.start[last] += column;
            slab.extent[rows] = MIN(SLAB_ROWS, plane->extent[rows] - row);
            slab.extent[last] = MIN(width, plane->extent[last] - column);
            box_make_dense(&slab);
            if (!tensor_read(of, &slab, scratch, err))
                return false;
            transpose(out + (size_t)column * plane->stride[last] + (size_t)row * plane->item,
                      plane->stride[last], scratch, slab.stride[rows], (size_t)slab.extent[rows],
                      (size_t)slab.extent[last], plane->item);
        }
    }
    return true;
}

static bool read_transpose(const Tensor *tensor, const Box *box, char *out, Error *err)
{
    const int64_t *perm = tensor->transpose.perm;
    Box from = *box;
    for (int axis = 0; axis < box->rank; axis++) {
        from.start[perm[axis]] = box->start[axis];
        from.extent[perm[axis]] = box->extent[axis];
        from.stride[perm[axis]] = box->stride[axis];
    }
    int last = box->rank - 1, rows = (int)perm[last];
    if (rows == last)
        return tensor_read(tensor->transpose.of, &from, out, err);

    char *scratch = reallocate(NULL, SLAB_BYTES, 1);
    int64_t planes = count_elements(from.rank, from.extent) / from.extent[rows] / from.extent[last];
    bool ok = true;
    for (int64_t i = 0; ok && i < planes; i++) {
        char *at = out;
        Box plane = plane_of(&from, rows, last, i, &at);
        ok = read_transposed_plane(tensor->transpose.of, &plane, rows, at, scratch, err);
    }
    free(scratch);
    return ok;
}

const Tensor *tensor_transpose(Arena *arena, const Tensor *tensor, const int64_t *perm)
{
    assert(tensor_has_axes(tensor));
    int64_t dims[MAX_RANK], composed[MAX_RANK] = {0};
    bool moves = false, nested = tensor->recipe == RECIPE_TRANSPOSE;
    int concat_axis = 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
        dims[axis] = tensor->dims[perm[axis]];
        composed[axis] = nested ? tensor->transpose.perm[perm[axis]] : perm[axis];
        moves = moves || composed[axis] != axis;
        if (tensor->recipe == RECIPE_CONCAT && perm[axis] == tensor->concat.axis)
            concat_axis = axis;
    }
    const Tensor *of = nested ? tensor->transpose.of : tensor;
    if (!moves)
        return of;
    if (tensor->recipe == RECIPE_CONCAT) {
        Tensors parts = {0};
        EACH (part, tensor->concat.parts)
            PUSH(arena, &parts, tensor_transpose(arena, *part, perm));
        return tensor_concat(arena, parts, concat_axis);
    }
    Tensor *result =
        tensor_computed(arena, tensor->dtype, tensor->rank, dims, read_transpose, NULL);
    result->recipe = RECIPE_TRANSPOSE;
    result->transpose.of = of;
    memcpy(result->transpose.perm, composed, sizeof composed);
    return result;
}

const Tensor *tensor_matrix_transpose(Arena *arena, const Tensor *tensor)
{
    int64_t perm[MAX_RANK];
    for (int axis = 0; axis < MAX_RANK; axis++)
        perm[axis] = axis;
    perm[tensor->rank - 2] = tensor->rank - 1;
    perm[tensor->rank - 1] = tensor->rank - 2;
    return tensor_transpose(arena, tensor, perm);
}

static bool read_concat(const Tensor *tensor, const Box *box, char *out, Error *err)
{
    int axis = tensor->concat.axis;
    int64_t first = 0;
    EACH (part, tensor->concat.parts) {
        int64_t from = MAX(first, box->start[axis]);
        int64_t to = MIN(first + (*part)->dims[axis], box->start[axis] + box->extent[axis]);
        Box share = *box;
        share.start[axis] = from - first;
        share.extent[axis] = to - from;
        size_t skipped = (size_t)(from - box->start[axis]) * box->stride[axis];
        if (from < to && !tensor_read(*part, &share, out + skipped, err))
            return false;
        first += (*part)->dims[axis];
    }
    return true;
}

static bool follows_in_file(const Tensor *a, const Tensor *b)
{
    return a->recipe == RECIPE_FILE && b->recipe == RECIPE_FILE &&
           a->file.source == b->file.source && a->file.offset + a->size == b->file.offset;
}

const Tensor *tensor_concat(Arena *arena, Tensors parts, int axis)
{
    const Tensor *first = parts.at[0];
    assert(tensor_has_axes(first));
    int64_t dims[MAX_RANK];
    memcpy(dims, first->dims, (size_t)first->rank * sizeof *dims);
    bool one_range = axis == 0;
    for (size_t i = 1; i < parts.count; i++) {
        const Tensor *part = parts.at[i];
        if (part->dtype != first->dtype || part->rank != first->rank)
            return NULL;
        for (int other = 0; other < first->rank; other++)
            if (other != axis && part->dims[other] != dims[other])
                return NULL;
        dims[axis] += part->dims[axis];
        if (count_elements(first->rank, dims) < 0)
            return NULL;
        one_range = one_range && follows_in_file(parts.at[i - 1], part);
    }
    if (parts.count == 1)
        return first;
    if (one_range)
        return tensor_in_file(arena, first->dtype, first->rank, dims, first->file.source,
                              first->file.offset);
    Tensor *result = tensor_computed(arena, first->dtype, first->rank, dims, read_concat, NULL);
    result->recipe = RECIPE_CONCAT;
    result->concat.axis = axis;
    result->concat.parts = (Tensors){0};
    EACH (part, parts)
        PUSH(arena, &result->concat.parts, *part);
    return result;
}

/* A run of consecutive indices takes one read. Where two runs are interleaved, as gate and up are,
 * each fills every other slice. */
static bool read_select(const Tensor *tensor, const Box *box, char *out, Error *err)
{
    int axis = tensor->select.axis;
    const int64_t *indices = tensor->select.indices + box->start[axis];
    int64_t count = box->extent[axis];
    int64_t step = axis < box->rank - 1 && count > 2 && indices[2] == indices[0] + 1 ? 2 : 1;
    for (int64_t first = 0; first < step; first++) {
        for (int64_t at = first, run; at < count; at += run * step) {
            run = 1;
            while (at + run * step < count && indices[at + run * step] == indices[at] + run)
                run++;
            Box share = *box;
            share.start[axis] = indices[at];
            share.extent[axis] = run;
            share.stride[axis] *= (size_t)step;
            if (!tensor_read(tensor->select.of, &share, out + (size_t)at * box->stride[axis], err))
                return false;
        }
    }
    return true;
}

const Tensor *tensor_select(Arena *arena, const Tensor *tensor, int axis, const int64_t *indices,
                            int64_t count)
{
    assert(tensor_has_axes(tensor));
    bool moves = count != tensor->dims[axis];
    for (int64_t i = 0; i < count; i++)
        moves = moves || indices[i] != i;
    if (!moves)
        return tensor;
    int64_t dims[MAX_RANK];
    memcpy(dims, tensor->dims, (size_t)tensor->rank * sizeof *dims);
    dims[axis] = count;
    Tensor *result = tensor_computed(arena, tensor->dtype, tensor->rank, dims, read_select, NULL);
    result->recipe = RECIPE_SELECT;
    result->select.of = tensor;
    result->select.indices = arena_copy(arena, indices, (size_t)count, sizeof *indices);
    result->select.axis = axis;
    return result;
}

static bool read_rows(const Tensor *tensor, const Box *box, char *out, Error *err)
{
    Box shifted = *box;
    shifted.start[0] += tensor->rows.first;
    return tensor_read(tensor->rows.of, &shifted, out, err);
}

const Tensor *tensor_rows(Arena *arena, const Tensor *tensor, int64_t first, int64_t count)
{
    assert(tensor_has_axes(tensor));
    if (count == tensor->dims[0])
        return tensor;
    int64_t dims[MAX_RANK];
    memcpy(dims, tensor->dims, (size_t)tensor->rank * sizeof *dims);
    dims[0] = count;
    if (tensor->recipe == RECIPE_FILE)
        return tensor_in_file(arena, tensor->dtype, tensor->rank, dims, tensor->file.source,
                              tensor->file.offset + (uint64_t)first * tensor_box(tensor).stride[0]);
    if (tensor->recipe == RECIPE_CONCAT && tensor->concat.axis == 0) {
        int64_t start = 0;
        EACH (part, tensor->concat.parts) {
            if (first >= start && first + count <= start + (*part)->dims[0])
                return tensor_rows(arena, *part, first - start, count);
            start += (*part)->dims[0];
        }
    }
    Tensor *result = tensor_computed(arena, tensor->dtype, tensor->rank, dims, read_rows, NULL);
    result->recipe = RECIPE_ROWS;
    result->rows.of = tensor;
    result->rows.first = first;
    return result;
}

/* A run of the view is read as the rows of its operand that hold it. */
static bool read_view_run(const void *context, uint64_t offset, char *out, size_t size, Error *err)
{
    const Tensor *of = context;
    Box rows = tensor_box(of);
    uint64_t first = offset / rows.stride[0];
    rows.start[0] = (int64_t)first;
    rows.extent[0] = (int64_t)((offset + size - 1) / rows.stride[0] - first + 1);
    char *bytes = reallocate(NULL, (size_t)rows.extent[0], rows.stride[0]);
    bool ok = tensor_read(of, &rows, bytes, err);
    if (ok)
        memcpy(out, bytes + (offset - first * rows.stride[0]), size);
    free(bytes);
    return ok;
}

static bool read_view(const Tensor *tensor, const Box *box, char *out, Error *err)
{
    return box_each_run(tensor, box, out, read_view_run, tensor->viewed, err);
}

const Tensor *tensor_view(Arena *arena, const Tensor *tensor, Dtype dtype, int rank,
                          const int64_t *dims)
{
    Tensor *view = tensor_computed(arena, dtype, rank, dims, read_view, NULL);
    assert(view->size == tensor->size);
    if (tensor->recipe == RECIPE_FILE)
        return tensor_in_file(arena, dtype, rank, dims, tensor->file.source, tensor->file.offset);
    view->recipe = RECIPE_VIEW;
    view->viewed = tensor;
    return view;
}
