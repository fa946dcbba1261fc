/* Sums are kept in the order in which the vector code keeps them, so both give the same bits. */
#include "weights/grid.h"

#include "weights/x86.h"

#include <float.h>
#include <math.h>
#include <string.h>

static float sum_lanes(const float lanes[X86_LANES])
{
    return ((lanes[0] + lanes[4]) + (lanes[2] + lanes[6])) +
           ((lanes[1] + lanes[5]) + (lanes[3] + lanes[7]));
}

static float clamp(float x, float low, float high)
{
    return x < low ? low : x > high ? high : x;
}

float choose_grid(const float *x, size_t count, Grid *grid)
{
#if HAVE_X86
    if (x86_has_avx2())
        return x86_choose_grid(x, count, grid);
#endif
    float squares[X86_LANES] = {0}, low = 0, high = 0, smallest = grid->scale, best = -1;
    for (size_t i = 0; i < count; i++) {
        low = x[i] < low ? x[i] : low;
        high = x[i] > high ? x[i] : high;
        squares[i % X86_LANES] += x[i] * x[i];
    }
    float rms = sqrtf(sum_lanes(squares) / (float)count);
    for (int i = 0; i < GRIDS; i++) {
        float extra = (const float[]){EXTRA_STEPS}[i];
        float inverse = (grid->top + extra) / fmaxf(high - low, smallest * grid->top);
        float zero = clamp(-low * inverse - extra / 2, 0, grid->top) + ROUNDER - ROUNDER;
        float xq[2] = {0}, qq[2] = {0};
        for (size_t j = 0; j < count; j++) {
            float q = clamp(fmaf(x[j], inverse, ROUNDER) - ROUNDER, -zero, grid->top - zero);
            float weighted = q * (fabsf(x[j]) + rms);
            xq[j % 2] = fmaf(x[j], weighted, xq[j % 2]);
            qq[j % 2] = fmaf(q, weighted, qq[j % 2]);
        }
        /* The best scale for these codes takes scale * xq off the sum of squares. */
        float scale = (xq[0] + xq[1]) / fmaxf(qq[0] + qq[1], FLT_MIN),
              gain = scale * (xq[0] + xq[1]);
        if (gain > best)
            *grid = (Grid){fmaxf(scale, smallest), zero, grid->top};
        best = fmaxf(best, gain);
    }
    return sum_lanes(squares);
}

float round_to_grid(const float *x, size_t count, Grid grid, uint8_t *codes)
{
#if HAVE_X86
    if (x86_has_avx2())
        return x86_round_to_grid(x, count, grid, codes);
#endif
    float squares[X86_LANES] = {0};
    for (size_t i = 0; i < count; i++) {
        float q = rintf(clamp(x[i] / grid.scale, -grid.zero, grid.top - grid.zero)),
              error = x[i] - q * grid.scale;
        codes[i] = (uint8_t)(q + grid.zero);
        squares[i % X86_LANES] += error * error;
    }
    return sum_lanes(squares);
}

void pack_nibbles(uint8_t *out, const uint8_t *codes, size_t bytes)
{
    size_t i = 0;
    for (uint64_t eight; i + 4 <= bytes; i += 4) {
        memcpy(&eight, codes + 2 * i, sizeof eight);
        eight = (eight | eight >> 4) & 0x00ff00ff00ff00ff;
        eight = (eight | eight >> 8) & 0x0000ffff0000ffff;
        memcpy(out + i, &(uint32_t){(uint32_t)(eight | eight >> 16)}, sizeof(uint32_t));
    }
    for (; i < bytes; i++)
        out[i] = (uint8_t)(codes[2 * i] | codes[2 * i + 1] << 4);
}
