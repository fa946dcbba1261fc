/* The loops of grid.c in vectors. Its eight lanes, like its eight grids, are PARTS of them. */
#include "quant/grid.h"

#include "weights/vector.h"

#if HAVE_SIMD

#include <float.h>

enum { PARTS = SIMD_LANES / VECTOR_WIDTH };

#define vector_add(a, b) ((a) + (b))

/* Folds all eight lanes with an operation, and leaves the result in each element of parts[0]. */
#define FOLD(operation, parts)                                                                     \
    do {                                                                                           \
        for (int part = 1; part < PARTS; part++)                                                   \
            (parts)[0] = operation((parts)[0], (parts)[part]);                                     \
        UNROLLED                                                                                   \
        for (int distance = VECTOR_WIDTH / 2; distance > 0; distance /= 2)                         \
            (parts)[0] = operation((parts)[0], swap_elements((parts)[0], distance));               \
    } while (0)

VECTOR_INLINE Vector clamp(Vector x, Vector low, Vector high)
{
    return vector_min(vector_max(x, low), high);
}

/* A block's range, and its sum of squares, in every element. */
typedef struct Spread {
    Vector low, high, squares;
} Spread;

VECTOR_INLINE Spread spread_of(const float *x, size_t count)
{
    Vector low[PARTS] = {0}, high[PARTS] = {0}, squares[PARTS] = {0};
    for (size_t i = 0; i < count; i += SIMD_LANES) {
        UNROLLED
        for (size_t part = 0; part < PARTS; part++) {
            Vector v = load_floats(x + i + part * VECTOR_WIDTH);
            low[part] = vector_min(v, low[part]);
            high[part] = vector_max(v, high[part]);
            squares[part] += v * v;
        }
    }
    FOLD(vector_min, low);
    FOLD(vector_max, high);
    FOLD(vector_add, squares);
    return (Spread){.low = low[0], .high = high[0], .squares = squares[0]};
}

/* Grids of one block, one in each element, so that the search sums nothing across elements. */
typedef struct Search {
    Vector rms, inverse, zero, xq, qq;
} Search;

VECTOR_INLINE void place_grids(Search *search, const Blocks *blocks, Spread spread, Vector extra,
                               float smallest_scale)
{
    const Vector top = splat(blocks->top), least = top * smallest_scale;
    search->rms = vector_sqrt(spread.squares / (float)blocks->size);
    search->inverse = (top + extra) / vector_max(spread.high - spread.low, least);
    search->zero =
        clamp(-spread.low * search->inverse - extra / 2, splat(0), top) + ROUNDER - ROUNDER;
    if (blocks->is_symmetric) {
        Vector reach = vector_max(vector_max(spread.high, -spread.low), least);
        search->zero = (top + 1) / 2;
        search->inverse =
            (search->zero + extra) / (spread.high[0] > -spread.low[0] ? -reach : reach);
    }
}

VECTOR_INLINE void fit_grids(Search *search, const float *x, size_t count, float top)
{
    float weights[LARGEST_BLOCK];
    for (size_t i = 0; i < count; i += VECTOR_WIDTH)
        store_floats(weights + i, vector_abs(load_floats(x + i)) + search->rms);
    Vector rounder = splat(ROUNDER), lowest = -search->zero, highest = top - search->zero;
    Vector xq[2] = {0}, qq[2] = {0};
    for (size_t i = 0; i < count; i += SIMD_LANES) {
        UNROLLED
        for (size_t j = 0; j < SIMD_LANES; j++) {
            Vector v = splat(x[i + j]);
            Vector q = clamp(vector_fma(v, search->inverse, rounder) - rounder, lowest, highest);
            Vector weighted = q * weights[i + j];
            xq[j % 2] = vector_fma(v, weighted, xq[j % 2]);
            qq[j % 2] = vector_fma(q, weighted, qq[j % 2]);
        }
    }
    search->xq = xq[0] + xq[1];
    search->qq = qq[0] + qq[1];
}

VECTOR_INLINE void keep_best_grid(Blocks *blocks, size_t index, const Search search[PARTS],
                                  float smallest_scale)
{
    Vector scales[PARTS], gains[PARTS], best[PARTS];
    for (int part = 0; part < PARTS; part++) {
        scales[part] = search[part].xq / vector_max(search[part].qq, splat(FLT_MIN));
        best[part] = gains[part] = scales[part] * search[part].xq;
    }
    FOLD(vector_max, best);
    unsigned winners = 1U << (GRIDS - 1); /* a NaN leaves no other */
    for (int part = 0; part < PARTS; part++)
        winners |= equal_elements(gains[part], best[0]) << part * VECTOR_WIDTH;
    int grid = __builtin_ctz(winners), part = grid / VECTOR_WIDTH, element = grid % VECTOR_WIDTH;
    blocks->scales[index] = at_least(scales[part][element], smallest_scale);
    blocks->zeros[index] = search[part].zero[element];
}

VECTORIZED double simd_choose_grids(Blocks *blocks, float smallest_scale)
{
    static const float extra_steps[GRIDS] = {EXTRA_STEPS};
    Search searches[MOST_BLOCKS][PARTS];
    double squares = 0;
    for (size_t i = 0; i < blocks->count; i++) {
        Spread spread = spread_of(blocks->x + i * blocks->size, blocks->size);
        squares += spread.squares[0];
        for (size_t part = 0; part < PARTS; part++)
            place_grids(&searches[i][part], blocks, spread,
                        load_floats(extra_steps + part * VECTOR_WIDTH), smallest_scale);
    }
    for (size_t i = 0; i < blocks->count; i++)
        for (int part = 0; part < PARTS; part++)
            fit_grids(&searches[i][part], blocks->x + i * blocks->size, blocks->size, blocks->top);
    for (size_t i = 0; i < blocks->count; i++)
        keep_best_grid(blocks, i, searches[i], smallest_scale);
    return squares;
}

VECTORIZED float simd_round_to_grids(const Blocks *blocks, uint8_t *codes)
{
    Vector squares[PARTS] = {0};
    const float *x = blocks->x;
    for (size_t block = 0, i = 0, size = blocks->size; block < blocks->count; block++) {
        Vector scale = splat(blocks->scales[block]), zero = splat(blocks->zeros[block]);
        Vector highest = blocks->top - zero;
        while (i < (block + 1) * size) {
            UNROLLED
            for (int part = 0; part < PARTS; part++, i += VECTOR_WIDTH) {
                Vector v = load_floats(x + i);
                Vector q = clamp(v / scale, -zero, highest) + ROUNDER - ROUNDER;
                Vector error = v - q * scale;
                store_bytes(codes + i, q + zero);
                squares[part] += error * error;
            }
        }
    }
    FOLD(vector_add, squares);
    return squares[0][0];
}

#endif
