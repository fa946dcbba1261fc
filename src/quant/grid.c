/* Sums are kept in the order in which the vector code keeps them, so both give the same bits. */
#include "quant/grid.h"

#include <float.h>
#include <math.h>

static float sum_lanes(const float lanes[SIMD_LANES])
{
    return ((lanes[0] + lanes[4]) + (lanes[2] + lanes[6])) +
           ((lanes[1] + lanes[5]) + (lanes[3] + lanes[7]));
}

static float clamp(float x, float low, float high)
{
    if (x < low)
        return low;
    return x > high ? high : x;
}

static float choose_grid(Blocks *blocks, size_t index, float smallest)
{
    static const float extra_steps[GRIDS] = {EXTRA_STEPS};
    const float *x = blocks->x + index * blocks->size;
    float squares[SIMD_LANES] = {0}, low = 0, high = 0, top = blocks->top, best = -1;
    for (size_t i = 0; i < blocks->size; i++) {
        low = x[i] < low ? x[i] : low;
        high = x[i] > high ? x[i] : high;
        squares[i % SIMD_LANES] += x[i] * x[i];
    }
    float rms = sqrtf(sum_lanes(squares) / (float)blocks->size);
    float middle = (top + 1) / 2, reach = fmaxf(fmaxf(high, -low), smallest * top);
    for (int i = 0; i < GRIDS; i++) {
        float extra = extra_steps[i];
        float inverse = (top + extra) / fmaxf(high - low, smallest * top);
        float zero = clamp(-low * inverse - extra / 2, 0, top) + ROUNDER - ROUNDER;
        if (blocks->is_symmetric) {
            inverse = (middle + extra) / (high > -low ? -reach : reach);
            zero = middle;
        }
        float xq[2] = {0}, qq[2] = {0};
        for (size_t j = 0; j < blocks->size; j++) {
            float q = clamp(fmaf(x[j], inverse, ROUNDER) - ROUNDER, -zero, top - zero);
            float weighted = q * (fabsf(x[j]) + rms);
            xq[j % 2] = fmaf(x[j], weighted, xq[j % 2]);
            qq[j % 2] = fmaf(q, weighted, qq[j % 2]);
        }
        /* The best scale for these codes takes scale * xq off the sum of squares. */
        float scale = (xq[0] + xq[1]) / fmaxf(qq[0] + qq[1], FLT_MIN);
        float gain = scale * (xq[0] + xq[1]);
        if (gain > best) {
            blocks->scales[index] = at_least(scale, smallest);
            blocks->zeros[index] = zero;
        }
        best = fmaxf(best, gain);
    }
    return sum_lanes(squares);
}

double choose_grids(Blocks *blocks, float smallest_scale)
{
#if HAVE_SIMD
    if (has_simd())
        return simd_choose_grids(blocks, smallest_scale);
#endif
    double squares = 0;
    for (size_t i = 0; i < blocks->count; i++)
        squares += choose_grid(blocks, i, smallest_scale);
    return squares;
}

float round_to_grids(const Blocks *blocks, uint8_t *codes)
{
#if HAVE_SIMD
    if (has_simd())
        return simd_round_to_grids(blocks, codes);
#endif
    float squares[SIMD_LANES] = {0};
    for (size_t i = 0; i < blocks->count * blocks->size; i++) {
        float scale = blocks->scales[i / blocks->size], zero = blocks->zeros[i / blocks->size];
        float q = rintf(clamp(blocks->x[i] / scale, -zero, blocks->top - zero));
        float error = blocks->x[i] - q * scale;
        codes[i] = (uint8_t)(q + zero);
        squares[i % SIMD_LANES] += error * error;
    }
    return sum_lanes(squares);
}
