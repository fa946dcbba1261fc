/* The epilogue: y = (sums * factor + bias) * silu(gate * gate_factor) + residual. */
#include "cpu/elements.h"
#include "cpu/instruction_sets.h"

/* e^x = 2^n * e^r, with |r| at most ln(2) / 2 and seven terms of its series. x must be within 87
 * of zero, or NaN. */
INLINE Floats exponential(Floats x)
{
    const float log2_e = 1.44269504F, ln2_high = 0.693359375F, ln2_low = -2.12194440e-4F;
    const float rounder = 0x1.8p23F;
    Floats rounded = x * log2_e + rounder, n = rounded - rounder;
    Floats r = x - n * ln2_high - n * ln2_low, series = (Floats){0} + 1;
    UNROLLED
    for (int term = 7; term > 0; term--)
        series = 1 + series * r * (1.0F / (float)term);
    return series * (Floats)(((Words)rounded + F32_BIAS) << F32_MANTISSA_BITS);
}

INLINE Floats silu(Floats x)
{
    const Floats limit = (Floats){0} + 80;
    Floats clamped = (Floats)CHOOSE(x > limit, limit, CHOOSE(x < -limit, -limit, x));
    return x / (1 + exponential(-clamped));
}

/* Interleaving the first halves of two vectors, and the second. */
#if PARTS == 2
#define ZIP_FIRST 0, 8, 1, 9, 2, 10, 3, 11
#define ZIP_SECOND 4, 12, 5, 13, 6, 14, 7, 15
#else
#define ZIP_FIRST 0, 4, 1, 5
#define ZIP_SECOND 2, 6, 3, 7
#endif

/* A vector of a tile's outputs from `first` on, in their own order. */
INLINE Floats outputs_of(const TileSums *sums, int64_t row, int64_t first)
{
    int64_t index = first % STRIP / VECTOR_WIDTH;
    const Floats *even = (const Floats *)sums->at[first / STRIP][row] + index / 2;
    const Floats *odd = even + PARTS / 2;
    return index % 2 ? __builtin_shufflevector(*even, *odd, ZIP_SECOND)
                     : __builtin_shufflevector(*even, *odd, ZIP_FIRST);
}

void FOR_THIS_SET(finish)(const Gemm *gemm, Tile tile, const TileSums *sums, const TileSums *gate)
{
    const int64_t first_n = tile.n_tile * PANEL, outputs = MIN(PANEL, gemm->n - first_n);
    for (int64_t row = 0; row < tile.rows; row++) {
        for (int64_t i = 0; i < outputs; i += VECTOR_WIDTH) {
            int64_t index = (tile.first_m + row) * gemm->n + first_n + i, left = outputs - i;
            Floats y = outputs_of(sums, row, i) * gemm->factor;
            if (gemm->bias)
                y += load_elements(gemm->dtype, gemm->bias, first_n + i, left);
            if (gemm->gate_weight)
                y *= silu(outputs_of(gate, row, i) * gemm->gate_factor);
            if (gemm->residual)
                y += load_elements(gemm->dtype, gemm->residual, index, left);
            store_elements(gemm->dtype, gemm->y, index, left, y);
        }
    }
}
