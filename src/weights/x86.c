#include "weights/x86.h"

#if HAVE_X86

#include <immintrin.h>

/* Every processor with AVX2 has F16C too. */
bool x86_has_avx2(void)
{
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

X86_AVX2 void x86_widen_f16(float *out, const uint16_t *in, size_t count)
{
    for (size_t i = 0; i < count; i += X86_LANES)
        _mm256_storeu_ps(out + i, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(in + i))));
}

X86_AVX2 void x86_narrow_f16(uint16_t *out, const float *in, size_t count)
{
    for (size_t i = 0; i < count; i += X86_LANES)
        _mm_storeu_si128((__m128i *)(out + i),
                         _mm256_cvtps_ph(_mm256_loadu_ps(in + i), _MM_FROUND_TO_NEAREST_INT));
}

/* Of half a vector, and how many rows a strip may have. */
enum { HALF_BYTES = 16, MOST_ROWS = 8 };

/* Transposes 16 bytes from each of 2n rows into n rows of 32 bytes, where n = 16 / item.
 * Interleaving the first half of the rows with the second, log2(n) times, is a transpose. */
X86_INLINE void transpose_strip(__m256i *v, const char *in, size_t in_stride, size_t item)
{
    size_t n = HALF_BYTES / item;
    X86_UNROLLED
    for (size_t i = 0; i < n; i++)
        v[i] = _mm256_loadu2_m128i((const __m128i *)(in + (n + i) * in_stride),
                                   (const __m128i *)(in + i * in_stride));
    X86_UNROLLED
    for (size_t width = item; width < HALF_BYTES; width *= 2) {
        __m256i mixed[MOST_ROWS];
        X86_UNROLLED
        for (size_t i = 0; i < n / 2; i++) {
            __m256i a = v[i], b = v[n / 2 + i];
            mixed[2 * i] = item == 2 ? _mm256_unpacklo_epi16(a, b) : _mm256_unpacklo_epi32(a, b);
            mixed[2 * i + 1] =
                item == 2 ? _mm256_unpackhi_epi16(a, b) : _mm256_unpackhi_epi32(a, b);
        }
        X86_UNROLLED
        for (size_t i = 0; i < n; i++)
            v[i] = mixed[i];
    }
}

/* Every step fills whole cache lines of the output. When those are aligned they bypass the cache:
 * the output is far larger than it, and fetching lines only to overwrite them halves the speed. */
X86_INLINE void transpose_blocks(char *out, size_t out_stride, const char *in, size_t in_stride,
                                 size_t rows, size_t columns, size_t item)
{
    size_t n = HALF_BYTES / item;
    bool aligned = ((uintptr_t)out | out_stride) % X86_TRANSPOSE_BYTES == 0;
    for (size_t column = 0; column < columns; column += n) {
        for (size_t row = 0; row < rows; row += 4 * n) {
            __m256i left[MOST_ROWS], right[MOST_ROWS];
            const char *from = in + row * in_stride + column * item;
            transpose_strip(left, from, in_stride, item);
            transpose_strip(right, from + 2 * n * in_stride, in_stride, item);
            X86_UNROLLED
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

X86_AVX2 void x86_transpose(char *out, size_t out_stride, const char *in, size_t in_stride,
                            size_t rows, size_t columns, size_t item)
{
    if (item == 2)
        transpose_blocks(out, out_stride, in, in_stride, rows, columns, 2);
    else
        transpose_blocks(out, out_stride, in, in_stride, rows, columns, 4);
}

#endif
