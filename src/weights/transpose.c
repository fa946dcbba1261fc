#include "weights/transpose.h"

#include "weights/simd.h"

#include <string.h>

/* Inlined with a constant `item`, so that the copy is one move. */
static inline void transpose_items(char *out, size_t out_stride, const char *in, size_t in_stride,
                                   size_t rows, size_t columns, size_t item)
{
    for (size_t column = 0; column < columns; column++)
        for (size_t row = 0; row < rows; row++)
            memcpy(out + column * out_stride + row * item, in + row * in_stride + column * item,
                   item);
}

static void transpose_plainly(char *out, size_t out_stride, const char *in, size_t in_stride,
                              size_t rows, size_t columns, size_t item)
{
    switch (item) {
    case 1: transpose_items(out, out_stride, in, in_stride, rows, columns, 1); break;
    case 2: transpose_items(out, out_stride, in, in_stride, rows, columns, 2); break;
    case 4: transpose_items(out, out_stride, in, in_stride, rows, columns, 4); break;
    default: transpose_items(out, out_stride, in, in_stride, rows, columns, item);
    }
}

void transpose(char *out, size_t out_stride, const char *in, size_t in_stride, size_t rows,
               size_t columns, size_t item)
{
    size_t done_rows = 0, done_columns = 0;
#if HAVE_SIMD
    if ((item == 2 || item == 4) && has_simd()) {
        done_rows = rows - rows % (SIMD_TRANSPOSE_BYTES / item);
        done_columns = columns - columns % (SIMD_TRANSPOSE_BYTES / item);
        simd_transpose(out, out_stride, in, in_stride, done_rows, done_columns, item);
    }
#endif
    transpose_plainly(out + done_rows * item, out_stride, in + done_rows * in_stride, in_stride,
                      rows - done_rows, done_columns, item);
    transpose_plainly(out + done_columns * out_stride, out_stride, in + done_columns * item,
                      in_stride, rows, columns - done_columns, item);
}
