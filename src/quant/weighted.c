#include "quant/weighted.h"

#include "quant/minifloat.h"
#include "weights/convert.h"

#include <float.h>
#include <math.h>

/* Each of these numbers of extra steps is tried twice: with the zero point on either side of its
 * ideal place, or without zero points with a scale of either sign. See grid.h. */
static const float extra_steps[] = {-0.8F, -0.5F, -0.2F, 0.1F, 0.4F, 0.7F,
                                    1.0F,  1.3F,  1.7F,  2.1F, 2.5F, 3.0F};
enum { TRIALS = 2 * COUNT(extra_steps) };

typedef struct Range {
    float low, high, top;
} Range;

/* In arrays, so that the compiler runs the trials side by side. */
typedef struct Trials {
    float inverse[TRIALS], lowest[TRIALS], highest[TRIALS]; /* the last two are less the zero */
    float xq[TRIALS], qq[TRIALS];
} Trials;

static Trials trials_for(Range range, bool is_symmetric)
{
    Trials trials = {0};
    for (size_t i = 0; i < TRIALS; i++) {
        float extra = extra_steps[i / 2], side = (float)(i % 2), zero;
        if (is_symmetric) {
            zero = (range.top + 1) / 2;
            trials.inverse[i] =
                (2 * side - 1) * (zero + (extra - 1) / 2) / MAX(range.high, -range.low);
        } else {
            trials.inverse[i] = (range.top + extra) / (range.high - range.low);
            zero =
                MIN(MAX(floorf(-range.low * trials.inverse[i] - extra / 2) + side, 0), range.top);
        }
        trials.lowest[i] = -zero;
        trials.highest[i] = range.top - zero;
    }
    return trials;
}

static void add_element(Trials *trials, float x, float cost)
{
    for (size_t i = 0; i < TRIALS; i++) {
        float q = x * trials->inverse[i] + ROUNDER - ROUNDER;
        float lowest = trials->lowest[i], highest = trials->highest[i];
        q = q > lowest ? q : lowest;
        q = q < highest ? q : highest;
        trials->xq[i] += cost * q * x;
        trials->qq[i] += cost * q * q;
    }
}

static bool stays_near(const Trials *trials, size_t i, float scale, Range range, float step)
{
    float a = scale * trials->lowest[i], b = scale * trials->highest[i];
    float clipped = MAX(MIN(a, b) - range.low, range.high - MAX(a, b));
    return clipped <= MOST_CLIPPED_STEPS * step && fabsf(scale) <= 2 * step;
}

/* Keeps the block's grid unless a trial is usable. */
static void refit_block(const Quantized *quantized, const float *x, const float *costs, Range range,
                        float step, Row row, size_t block)
{
    Trials trials = trials_for(range, quantized->encoding.is_symmetric);
    for (size_t i = 0; i < row.block; i++)
        add_element(&trials, x[i], costs[i]);
    float best = 0;
    for (size_t i = 0; i < TRIALS; i++) {
        /* The best scale for these codes takes scale * xq off the cost of rounding all to 0. */
        float scale = trials.xq[i] / MAX(trials.qq[i], FLT_MIN), gain = scale * trials.xq[i];
        if (gain <= best)
            continue;
        _Alignas(float) char stored[sizeof scale];
        narrow(stored, quantized->dtype, &scale, 1);
        widen(&scale, stored, quantized->dtype, 1);
        if (!isnormal(scale) || !stays_near(&trials, i, scale, range, step))
            continue;
        best = gain;
        row.scales[block] = scale;
        row.bytes[block] = (uint8_t)-trials.lowest[i];
    }
}

bool choose_weighted_grids(const Quantized *quantized, const float *x, const float *costs, Row row,
                           float *steps)
{
    const Format *format = quantized->encoding.format;
    if (isnan(quantize_row(quantized->encoding, quantized->dtype, quantized->global_scale, x, row)))
        return false;
    for (size_t block = 0; block < row.blocks; block++, x += row.block, costs += row.block) {
        Range range = {.top = (float)((1 << format->bits) - 1)};
        for (size_t i = 0; i < row.block; i++) {
            range.low = MIN(range.low, x[i]);
            range.high = MAX(range.high, x[i]);
        }
        steps[block] = MAX(range.high, -range.low) * (float)widest_step(format->kind, format->bits);
        if (format->kind == AFFINE && steps[block] > FLT_MIN / FLT_EPSILON)
            refit_block(quantized, x, costs, range, steps[block], row, block);
    }
    return true;
}

double round_element(const Format *format, const Row *row, size_t block, size_t index, double x)
{
    const double rounder = 0x1.8p52;
    double scale = row->scales[block];
    if (format->kind != AFFINE) {
        Dtype dtype = format->kind == MXFP8 ? F8E4M3 : F4E2M1;
        row->codes[index] = small_float_code(dtype, (float)(x / scale));
        return small_float_value(dtype, row->codes[index]) * scale;
    }
    double zero = row->bytes[block], top = (1 << format->bits) - 1;
    double code = MIN(MAX(x / scale + zero, 0), top) + rounder - rounder;
    row->codes[index] = (uint8_t)code;
    return (code - zero) * scale;
}
