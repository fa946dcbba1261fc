#include "weights/vector.h"

#if HAVE_SIMD

bool has_simd(void)
{
    return has_vectors();
}

VECTORIZED void simd_widen_f16(float *out, const uint16_t *in, size_t count)
{
    for (size_t i = 0; i < count; i += VECTOR_WIDTH)
        store_floats(out + i, load_f16(in + i));
}

VECTORIZED void simd_narrow_f16(uint16_t *out, const float *in, size_t count)
{
    for (size_t i = 0; i < count; i += VECTOR_WIDTH)
        store_f16(out + i, load_floats(in + i));
}

/* A strip is 16 bytes of n = 16 / item rows for each group of a vector. */
enum { GROUP_BYTES = 16, MOST_ROWS = 8, STRIPS_PER_LINE = SIMD_TRANSPOSE_BYTES / sizeof(Groups) };

/* Gives n rows of one vector each. Interleaving the first half of the rows with the second, log2(n)
 * times, is a transpose. */
VECTOR_INLINE void transpose_strip(Groups *v, const char *in, size_t in_stride, size_t item)
{
    size_t n = GROUP_BYTES / item;
    UNROLLED
    for (size_t i = 0; i < n; i++)
        v[i] = load_groups(in + i * in_stride, n * in_stride);
    UNROLLED
    for (size_t width = item; width < GROUP_BYTES; width *= 2) {
        Groups mixed[MOST_ROWS];
        UNROLLED
        for (size_t i = 0; i < n / 2; i++)
            interleave(&mixed[2 * i], v[i], v[n / 2 + i], item);
        UNROLLED
        for (size_t i = 0; i < n; i++)
            v[i] = mixed[i];
    }
}

/* Every step fills whole cache lines of the output. */
VECTOR_INLINE void transpose_blocks(char *out, size_t out_stride, const char *in, size_t in_stride,
                                    size_t rows, size_t columns, size_t item)
{
    size_t n = GROUP_BYTES / item, strip_rows = sizeof(Groups) / item;
    bool is_aligned = ((uintptr_t)out | out_stride) % SIMD_TRANSPOSE_BYTES == 0;
    for (size_t column = 0; column < columns; column += n) {
        for (size_t row = 0; row < rows; row += STRIPS_PER_LINE * strip_rows) {
            Groups strips[STRIPS_PER_LINE][MOST_ROWS];
            const char *from = in + row * in_stride + column * item;
            UNROLLED
            for (size_t strip = 0; strip < STRIPS_PER_LINE; strip++)
                transpose_strip(strips[strip], from + strip * strip_rows * in_stride, in_stride,
                                item);
            UNROLLED
            for (size_t i = 0; i < n; i++) {
                char *line = out + (column + i) * out_stride + row * item;
                UNROLLED
                for (size_t strip = 0; strip < STRIPS_PER_LINE; strip++)
                    store_groups(line + strip * sizeof(Groups), strips[strip][i], is_aligned);
            }
        }
    }
    finish_stores();
}

VECTORIZED void simd_transpose(char *out, size_t out_stride, const char *in, size_t in_stride,
                               size_t rows, size_t columns, size_t item)
{
    if (item == 2)
        transpose_blocks(out, out_stride, in, in_stride, rows, columns, 2);
    else
        transpose_blocks(out, out_stride, in, in_stride, rows, columns, 4);
}

#endif
