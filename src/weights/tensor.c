#include "weights/tensor.h"

#include <string.h>

#define MAX_ELEMENTS ((int64_t)1 << 55)

/* Up to this many bytes, a row costs less to copy than a system call for a part of it. */
enum { SHORT_ROW = 1024 };
enum { SHORT_ROWS_BYTES = 64 << 10 }; /* read at a time */

int64_t count_elements(int rank, const int64_t *dims)
{
    int64_t nonzero = 1;
    bool empty = false;
    for (int i = 0; i < rank; i++) {
        if (dims[i] < 0 || dims[i] > MAX_ELEMENTS / nonzero)
            return -1;
        if (dims[i] == 0)
            empty = true;
        nonzero *= MAX(dims[i], 1);
    }
    return empty ? 0 : nonzero;
}

Tensor *tensor_computed(Arena *arena, Dtype dtype, int rank, const int64_t *dims, ReadBox *read,
                        const void *context)
{
    Tensor *tensor = NEW(arena, Tensor, 1);
    *tensor = (Tensor){
        .dtype = dtype,
        .rank = rank,
        .dims = arena_copy(arena, dims, (size_t)rank, sizeof *dims),
        .size = ((uint64_t)count_elements(rank, dims) * dtype_bits(dtype) + 7) / 8,
        .recipe = RECIPE_COMPUTED,
        .read = read,
        .context = context,
    };
    return tensor;
}

static bool read_stored_run(const void *context, uint64_t offset, char *out, size_t size,
                            Error *err)
{
    const Tensor *tensor = context;
    if (tensor->recipe == RECIPE_FILE)
        return source_read(tensor->file.source, out, size, tensor->file.offset + offset, err);
    memcpy(out, (const char *)tensor->bytes + offset, size);
    return true;
}

static bool read_stored(const Tensor *tensor, const Box *box, char *out, Error *err)
{
    return box_each_run(tensor, box, out, read_stored_run, tensor, err);
}

/* Reads whole rows, many at a time, and keeps the box's columns. */
static bool read_short_rows(const Tensor *tensor, const Box *box, char *out, Error *err)
{
    char rows[SHORT_ROWS_BYTES];
    size_t pitch = tensor_box(tensor).stride[0];
    for (int64_t done = 0; done < box->extent[0];) {
        size_t count = MIN(sizeof rows / pitch, (size_t)(box->extent[0] - done));
        uint64_t offset = (uint64_t)(box->start[0] + done) * pitch;
        if (!read_stored_run(tensor, offset, rows, count * pitch, err))
            return false;
        Tensor buffered = *tensor;
        buffered.recipe = RECIPE_MEMORY;
        buffered.bytes = rows;
        Box part = *box;
        part.start[0] = 0;
        part.extent[0] = (int64_t)count;
        if (!read_stored(&buffered, &part, out + (size_t)done * box->stride[0], err))
            return false;
        done += part.extent[0];
    }
    return true;
}

static bool read_file(const Tensor *tensor, const Box *box, char *out, Error *err)
{
    Box whole = tensor_box(tensor);
    int last = box->rank - 1;
    bool is_scattered = last > 0 && box->extent[last] < whole.extent[last];
    return is_scattered && whole.stride[0] <= SHORT_ROW ? read_short_rows(tensor, box, out, err)
                                                        : read_stored(tensor, box, out, err);
}

Tensor *tensor_in_memory(Arena *arena, Dtype dtype, int rank, const int64_t *dims,
                         const void *bytes)
{
    Tensor *tensor = tensor_computed(arena, dtype, rank, dims, read_stored, NULL);
    tensor->recipe = RECIPE_MEMORY;
    tensor->bytes = bytes;
    return tensor;
}

Tensor *tensor_in_file(Arena *arena, Dtype dtype, int rank, const int64_t *dims,
                       const Source *source, uint64_t offset)
{
    Tensor *tensor = tensor_computed(arena, dtype, rank, dims, read_file, NULL);
    tensor->recipe = RECIPE_FILE;
    tensor->file.source = source;
    tensor->file.offset = offset;
    return tensor;
}

bool tensor_has_axes(const Tensor *tensor)
{
    return tensor->rank >= 1 && tensor->rank <= MAX_RANK && dtype_bits(tensor->dtype) >= 8;
}

bool tensor_same_form(const Tensor *a, const Tensor *b)
{
    return a->dtype == b->dtype && a->rank == b->rank && a->size == b->size &&
           memcmp(a->dims, b->dims, (size_t)a->rank * sizeof *a->dims) == 0;
}

size_t box_make_dense(Box *box)
{
    size_t size = box->item;
    for (int axis = box->rank - 1; axis >= 0; axis--) {
        box->stride[axis] = size;
        size *= (size_t)box->extent[axis];
    }
    return size;
}

Box tensor_box(const Tensor *tensor)
{
    Box box = {.rank = 1, .item = 1, .extent = {(int64_t)tensor->size}};
    if (tensor_has_axes(tensor)) {
        box.rank = tensor->rank;
        box.item = dtype_bits(tensor->dtype) / 8;
        memcpy(box.extent, tensor->dims, (size_t)tensor->rank * sizeof *tensor->dims);
    }
    box_make_dense(&box);
    return box;
}

bool box_each_run(const Tensor *tensor, const Box *box, char *memory, VisitRun *visit,
                  const void *context, Error *err)
{
    Box whole = tensor_box(tensor);
    int inner = box->rank - 1; /* a run spans the axes from here on */
    while (inner > 0 && box->extent[inner] == whole.extent[inner] &&
           box->stride[inner - 1] == whole.stride[inner - 1])
        inner--;
    size_t size = (size_t)box->extent[inner] * whole.stride[inner];

    int64_t runs = size ? count_elements(inner, box->extent) : 0;
    for (int64_t run = 0; run < runs; run++) {
        uint64_t offset = (uint64_t)box->start[inner] * whole.stride[inner];
        char *at = memory;
        int64_t rest = run;
        for (int axis = inner - 1; axis >= 0; axis--) {
            int64_t index = rest % box->extent[axis];
            rest /= box->extent[axis];
            offset += (uint64_t)(box->start[axis] + index) * whole.stride[axis];
            at += (size_t)index * box->stride[axis];
        }
        if (!visit(context, offset, at, size, err))
            return false;
    }
    return true;
}

bool tensor_read(const Tensor *tensor, const Box *box, void *out, Error *err)
{
    return count_elements(box->rank, box->extent) == 0 || tensor->read(tensor, box, out, err);
}

bool tensor_load(const Tensor *tensor, void *out, Error *err)
{
    Box box = tensor_box(tensor);
    return tensor_read(tensor, &box, out, err);
}
