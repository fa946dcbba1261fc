/* Sums are kept in the order in which the vector code keeps them, so both give the same bits. */
#include "weights/grid.h"

#include "weights/x86.h"

#include <math.h>

static float sum_lanes(const float lanes[X86_LANES])
{
    return ((lanes[0] + lanes[4]) + (lanes[2] + lanes[6])) +
           ((lanes[1] + lanes[5]) + (lanes[3] + lanes[7]));
}

static float round_within(float x, float low, float high)
{
    return rintf(x < low ? low : x > high ? high : x);
}

float block_range(const float *x, size_t count, float *low, float *high)
{
#if HAVE_X86
    if (x86_has_avx2())
        return x86_block_range(x, count, low, high);
#endif
    float squares[X86_LANES] = {0};
    *low = *high = 0;
    for (size_t i = 0; i < count; i++) {
        *low = x[i] < *low ? x[i] : *low;
        *high = x[i] > *high ? x[i] : *high;
        squares[i % X86_LANES] += x[i] * x[i];
    }
    return sum_lanes(squares);
}

void try_grids(const float *x, size_t count, Grids *grids)
{
#if HAVE_X86
    if (x86_has_avx2()) {
        x86_try_grids(x, count, grids);
        return;
    }
#endif
    for (int grid = 0; grid < GRIDS; grid++) {
        float xq[2] = {0}, qq = 0;
        for (size_t i = 0; i < count; i++) {
            float q = round_within(x[i] * grids->inverse[grid], grids->lowest[grid],
                                   grids->highest[grid]);
            xq[i % 2] += x[i] * q;
            qq += q * q; /* whole numbers below 2^24, so the order does not matter */
        }
        grids->xq[grid] = xq[0] + xq[1];
        grids->qq[grid] = qq;
    }
}

float round_to_grid(const float *x, size_t count, float scale, float zero, float top,
                    uint8_t *codes)
{
#if HAVE_X86
    if (x86_has_avx2())
        return x86_round_to_grid(x, count, scale, zero, top, codes);
#endif
    float squares[X86_LANES] = {0};
    for (size_t i = 0; i < count; i++) {
        float q = round_within(x[i] / scale, -zero, top - zero), error = x[i] - q * scale;
        codes[i] = (uint8_t)(q + zero);
        squares[i % X86_LANES] += error * error;
    }
    return sum_lanes(squares);
}
