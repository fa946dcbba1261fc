#include "weights/x86.h"

#if HAVE_X86

#include <immintrin.h>
#include <stdint.h>

#define AVX2 __attribute__((target("avx2")))
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 8")

bool x86_has_avx2(void)
{
    return __builtin_cpu_supports("avx2");
}

/* Transposes 16 bytes from each of 2n rows into n rows of 32 bytes, where n = 16 / item.
 * Interleaving the first half of the rows with the second, log2(n) times, is a transpose. */
AVX2 INLINE void transpose_strip(__m256i *v, const char *in, size_t in_stride, size_t item)
{
    size_t n = 16 / item;
    UNROLLED
    for (size_t i = 0; i < n; i++)
        v[i] = _mm256_loadu2_m128i((const __m128i *)(in + (n + i) * in_stride),
                                   (const __m128i *)(in + i * in_stride));
    UNROLLED
    for (size_t width = item; width < 16; width *= 2) {
        __m256i mixed[8];
        UNROLLED
        for (size_t i = 0; i < n / 2; i++) {
            __m256i a = v[i], b = v[n / 2 + i];
            mixed[2 * i] = item == 2 ? _mm256_unpacklo_epi16(a, b) : _mm256_unpacklo_epi32(a, b);
            mixed[2 * i + 1] =
                item == 2 ? _mm256_unpackhi_epi16(a, b) : _mm256_unpackhi_epi32(a, b);
        }
        UNROLLED
        for (size_t i = 0; i < n; i++)
            v[i] = mixed[i];
    }
}

/* Every step fills whole cache lines of the output. When those are aligned they bypass the cache:
 * the output is far larger than it, and fetching lines only to overwrite them halves the speed. */
AVX2 INLINE void transpose_blocks(char *out, size_t out_stride, const char *in, size_t in_stride,
                                  size_t rows, size_t columns, size_t item)
{
    size_t n = 16 / item;
    bool aligned = ((uintptr_t)out | out_stride) % X86_TRANSPOSE_BYTES == 0;
    for (size_t column = 0; column < columns; column += n) {
        for (size_t row = 0; row < rows; row += 4 * n) {
            __m256i left[8], right[8];
            const char *from = in + row * in_stride + column * item;
            transpose_strip(left, from, in_stride, item);
            transpose_strip(right, from + 2 * n * in_stride, in_stride, item);
            UNROLLED
            for (size_t i = 0; i < n; i++) {
                __m256i *line = (__m256i *)(out + (column + i) * out_stride + row * item);
                if (aligned) {
                    _mm256_stream_si256(line, left[i]);
                    _mm256_stream_si256(line + 1, right[i]);
                } else {
                    _mm256_storeu_si256(line, left[i]);
                    _mm256_storeu_si256(line + 1, right[i]);
                }
            }
        }
    }
    _mm_sfence();
}

AVX2 void x86_transpose(char *out, size_t out_stride, const char *in, size_t in_stride, size_t rows,
                        size_t columns, size_t item)
{
    if (item == 2)
        transpose_blocks(out, out_stride, in, in_stride, rows, columns, 2);
    else
        transpose_blocks(out, out_stride, in, in_stride, rows, columns, 4);
}

#endif
