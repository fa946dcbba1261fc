#include "weights/x86.h"

#if HAVE_X86

#include <float.h>
#include <immintrin.h>
#include <stdint.h>

#define AVX2 __attribute__((target("avx2,f16c,fma")))
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 8")

/* Every processor with AVX2 has F16C too. */
bool x86_has_avx2(void)
{
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

AVX2 void x86_widen_f16(float *out, const uint16_t *in, size_t count)
{
    for (size_t i = 0; i < count; i += X86_LANES)
        _mm256_storeu_ps(out + i, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(in + i))));
}

AVX2 void x86_narrow_f16(uint16_t *out, const float *in, size_t count)
{
    for (size_t i = 0; i < count; i += X86_LANES)
        _mm_storeu_si128((__m128i *)(out + i),
                         _mm256_cvtps_ph(_mm256_loadu_ps(in + i), _MM_FROUND_TO_NEAREST_INT));
}

/* Folds the lanes of v with an operation, and leaves the result in all of them. */
#define FOLD(operation, v)                                                                         \
    do {                                                                                           \
        (v) = operation(v, _mm256_permute2f128_ps(v, v, 1));                                       \
        (v) = operation(v, _mm256_permute_ps(v, 0x4e));                                            \
        (v) = operation(v, _mm256_permute_ps(v, 0xb1));                                            \
    } while (0)

AVX2 INLINE __m256 clamp(__m256 x, __m256 low, __m256 high)
{
    return _mm256_min_ps(_mm256_max_ps(x, low), high);
}

/* A block's range, and its sum of squares, in every lane. */
typedef struct Spread {
    __m256 low, high, squares;
} Spread;

AVX2 INLINE Spread spread_of(const float *x, size_t count)
{
    __m256 low = _mm256_setzero_ps(), high = low, squares = low;
    for (size_t i = 0; i < count; i += X86_LANES) {
        __m256 v = _mm256_loadu_ps(x + i);
        low = _mm256_min_ps(v, low);
        high = _mm256_max_ps(v, high);
        squares += v * v;
    }
    FOLD(_mm256_min_ps, low);
    FOLD(_mm256_max_ps, high);
    FOLD(_mm256_add_ps, squares);
    return (Spread){.low = low, .high = high, .squares = squares};
}

/* A block's grids, one in each lane, so that the search sums nothing across lanes. */
typedef struct Search {
    __m256 rms, inverse, zero, xq, qq;
} Search;

AVX2 INLINE void fit_grids(Search *search, const float *x, size_t count, __m256 top)
{
    float weights[LARGEST_BLOCK];
    for (size_t i = 0; i < count; i += X86_LANES) {
        __m256 v = _mm256_loadu_ps(x + i);
        _mm256_storeu_ps(weights + i, _mm256_andnot_ps(_mm256_set1_ps(-0.0F), v) + search->rms);
    }
    __m256 rounder = _mm256_set1_ps(ROUNDER), lowest = -search->zero, highest = top - search->zero;
    __m256 xq[2] = {0}, qq[2] = {0};
    for (size_t i = 0; i < count; i += X86_LANES) {
        UNROLLED
        for (size_t j = 0; j < X86_LANES; j++) {
            __m256 v = _mm256_set1_ps(x[i + j]);
            __m256 q =
                clamp(_mm256_fmadd_ps(v, search->inverse, rounder) - rounder, lowest, highest);
            __m256 weighted = q * weights[i + j];
            xq[j % 2] = _mm256_fmadd_ps(v, weighted, xq[j % 2]);
            qq[j % 2] = _mm256_fmadd_ps(q, weighted, qq[j % 2]);
        }
    }
    search->xq = xq[0] + xq[1];
    search->qq = qq[0] + qq[1];
}

AVX2 double x86_choose_grids(Blocks *blocks, float smallest_scale)
{
    const __m256 extra = {EXTRA_STEPS}, top = _mm256_set1_ps(blocks->top),
                 smallest = _mm256_set1_ps(smallest_scale);
    Search searches[MOST_BLOCKS];
    double squares = 0;
    for (size_t i = 0; i < blocks->count; i++) {
        Search *search = &searches[i];
        Spread spread = spread_of(blocks->x + i * blocks->size, blocks->size);
        squares += spread.squares[0];
        search->rms = _mm256_sqrt_ps(spread.squares / (float)blocks->size);
        search->inverse = (top + extra) / _mm256_max_ps(spread.high - spread.low, smallest * top);
        search->zero = clamp(-spread.low * search->inverse - extra / 2, _mm256_setzero_ps(), top) +
                       ROUNDER - ROUNDER;
    }
    for (size_t i = 0; i < blocks->count; i++)
        fit_grids(&searches[i], blocks->x + i * blocks->size, blocks->size, top);
    for (size_t i = 0; i < blocks->count; i++) {
        __m256 scale = searches[i].xq / _mm256_max_ps(searches[i].qq, _mm256_set1_ps(FLT_MIN));
        __m256 gain = scale * searches[i].xq, best = gain;
        FOLD(_mm256_max_ps, best);
        int lane =
            __builtin_ctz((unsigned)_mm256_movemask_ps(_mm256_cmp_ps(gain, best, _CMP_EQ_OQ)) |
                          1U << (GRIDS - 1));
        blocks->scales[i] = _mm256_max_ps(scale, smallest)[lane];
        blocks->zeros[i] = searches[i].zero[lane];
    }
    return squares;
}

AVX2 float x86_round_to_grids(const Blocks *blocks, uint8_t *codes)
{
    __m256 squares = _mm256_setzero_ps();
    const float *x = blocks->x;
    for (size_t block = 0, i = 0, size = blocks->size; block < blocks->count; block++) {
        __m256 scale = _mm256_set1_ps(blocks->scales[block]),
               zero = _mm256_set1_ps(blocks->zeros[block]), highest = blocks->top - zero;
        for (; i < (block + 1) * size; i += X86_LANES) {
            __m256 v = _mm256_loadu_ps(x + i),
                   q = clamp(v / scale, -zero, highest) + ROUNDER - ROUNDER, error = v - q * scale;
            __m256i words = _mm256_cvtps_epi32(q + zero);
            __m128i halves =
                _mm_packus_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
            _mm_storel_epi64((__m128i *)(codes + i), _mm_packus_epi16(halves, halves));
            squares += error * error;
        }
    }
    FOLD(_mm256_add_ps, squares);
    return squares[0];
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
