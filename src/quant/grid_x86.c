/* The loops of grid.c in AVX2. */
#include "quant/grid.h"

#if HAVE_X86

#include <float.h>
#include <immintrin.h>

/* Shuffles of the four floats in each half of a vector. */
enum { SWAP_PAIRS = 0x4e, SWAP_NEIGHBOURS = 0xb1 };

/* Folds the lanes of v with an operation, and leaves the result in all of them. */
#define FOLD(operation, v)                                                                         \
    do {                                                                                           \
        (v) = operation(v, _mm256_permute2f128_ps(v, v, 1));                                       \
        (v) = operation(v, _mm256_permute_ps(v, SWAP_PAIRS));                                      \
        (v) = operation(v, _mm256_permute_ps(v, SWAP_NEIGHBOURS));                                 \
    } while (0)

X86_INLINE __m256 clamp(__m256 x, __m256 low, __m256 high)
{
    return _mm256_min_ps(_mm256_max_ps(x, low), high);
}

/* A block's range, and its sum of squares, in every lane. */
typedef struct Spread {
    __m256 low, high, squares;
} Spread;

X86_INLINE Spread spread_of(const float *x, size_t count)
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

X86_INLINE void fit_grids(Search *search, const float *x, size_t count, __m256 top)
{
    float weights[LARGEST_BLOCK];
    for (size_t i = 0; i < count; i += X86_LANES) {
        __m256 v = _mm256_loadu_ps(x + i);
        _mm256_storeu_ps(weights + i, _mm256_andnot_ps(_mm256_set1_ps(-0.0F), v) + search->rms);
    }
    __m256 rounder = _mm256_set1_ps(ROUNDER), lowest = -search->zero, highest = top - search->zero;
    __m256 xq[2] = {0}, qq[2] = {0};
    for (size_t i = 0; i < count; i += X86_LANES) {
        X86_UNROLLED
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

X86_AVX2 double x86_choose_grids(Blocks *blocks, float smallest_scale)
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
        if (blocks->is_symmetric) {
            __m256 reach = _mm256_max_ps(_mm256_max_ps(spread.high, -spread.low), smallest * top);
            search->zero = (top + 1) / 2;
            search->inverse =
                (search->zero + extra) / (spread.high[0] > -spread.low[0] ? -reach : reach);
        }
    }
    for (size_t i = 0; i < blocks->count; i++)
        fit_grids(&searches[i], blocks->x + i * blocks->size, blocks->size, top);
    for (size_t i = 0; i < blocks->count; i++) {
        __m256 scale = searches[i].xq / _mm256_max_ps(searches[i].qq, _mm256_set1_ps(FLT_MIN));
        __m256 gain = scale * searches[i].xq, best = gain;
        FOLD(_mm256_max_ps, best);
        unsigned winners = (unsigned)_mm256_movemask_ps(_mm256_cmp_ps(gain, best, _CMP_EQ_OQ));
        int lane = __builtin_ctz(winners | 1U << (GRIDS - 1)); /* a NaN leaves no winner */
        blocks->scales[i] = at_least(scale[lane], smallest_scale);
        blocks->zeros[i] = searches[i].zero[lane];
    }
    return squares;
}

X86_AVX2 float x86_round_to_grids(const Blocks *blocks, uint8_t *codes)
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

#endif
