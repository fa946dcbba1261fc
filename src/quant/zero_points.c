#include "quant/zero_points.h"

#include "weights/rearrange.h"

#include <string.h>

enum { NIBBLE_BITS = 4, NIBBLE_MASK = 0x0f };
enum { DEFAULT_U4_PAIR = 0x88, DEFAULT_U8 = 0x80 };

static bool fill_run(const void *context, uint64_t offset, char *out, size_t size, Error *err)
{
    const Tensor *tensor = context;
    (void)offset;
    (void)err;
    memset(out, tensor->dtype == U4 ? DEFAULT_U4_PAIR : DEFAULT_U8, size);
    return true;
}

static bool read_default(const Tensor *tensor, const Box *box, char *out, Error *err)
{
    return box_each_run(tensor, box, out, fill_run, tensor, err);
}

const Tensor *tensor_default_zero_points(Arena *arena, Dtype dtype, int64_t rows, int64_t blocks)
{
    return tensor_computed(arena, dtype, 2, (int64_t[]){rows, blocks}, read_default, NULL);
}

/* The first of a byte's two is in its low bits. */
static unsigned nibble_shift(uint64_t index)
{
    return (unsigned)(index % 2) * NIBBLE_BITS;
}

static bool unpad_run(const void *context, uint64_t offset, char *out, size_t size, Error *err)
{
    const Tensor *tensor = context, *padded = tensor->context;
    uint64_t blocks = (uint64_t)tensor->dims[1], row_size = (blocks + 1) / 2;
    uint64_t begin = 2 * offset, end = MIN(2 * (offset + size), (uint64_t)tensor_count(tensor));
    uint64_t first_row = begin / blocks, row_count = (end - 1) / blocks + 1 - first_row;

    Arena arena = {0};
    const Tensor *rows = tensor_rows(&arena, padded, (int64_t)(first_row * row_size),
                                     (int64_t)(row_count * row_size));
    uint8_t *in = arena_alloc(&arena, rows->size, 1), *bytes = (uint8_t *)out;
    bool ok = tensor_load(rows, in, err);
    memset(bytes, 0, size);
    for (uint64_t i = begin; ok && i < end; i++) {
        uint64_t row = i / blocks - first_row, block = i % blocks;
        int zero_point = (in[row * row_size + block / 2] >> nibble_shift(block)) & NIBBLE_MASK;
        bytes[i / 2 - offset] |= (uint8_t)(zero_point << nibble_shift(i));
    }
    arena_free(&arena);
    return ok;
}

static bool read_unpadded(const Tensor *tensor, const Box *box, char *out, Error *err)
{
    return box_each_run(tensor, box, out, unpad_run, tensor, err);
}

const Tensor *tensor_unpadded_zero_points(Arena *arena, const Tensor *padded, int64_t rows,
                                          int64_t blocks)
{
    int64_t size = rows * ((blocks + 1) / 2);
    if (padded->size != (uint64_t)size)
        return NULL;
    return tensor_computed(arena, U4, 2, (int64_t[]){rows, blocks}, read_unpadded,
                           tensor_view(arena, padded, U8, 1, &size));
}
