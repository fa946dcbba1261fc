#include "weights/blocks.h"

#include "base/arena.h"
#include "weights/grid.h"

#include <math.h>

const Format formats[8] = {
    {"int3", AFFINE, 3}, {"int4", AFFINE, 4},     {"int5", AFFINE, 5},     {"int6", AFFINE, 6},
    {"int8", AFFINE, 8}, {"mxfp4", MXFP4, 4, 32}, {"nvfp4", NVFP4, 4, 16}, {"mxfp8", MXFP8, 8, 32},
};

/* The grids that are tried span the block's range with this many steps more, or fewer. More steps
 * clip the extremes. */
static const float extra_steps[GRIDS] = {0, -0.6F, -0.3F, 0.25F, 0.5F, 0.8F, 1.1F, 1.5F};

/* For a positive x below 2^22. */
static float nearest(float x)
{
    return (x + 0x1p23F) - 0x1p23F;
}

static void quantize_affine(int bits, Dtype scale_dtype, const float *x, size_t count, float low,
                            float high, Block *block)
{
    float top = (float)((1 << bits) - 1), smallest = scale_dtype == F16 ? 0x1p-24F : 0x1p-100F;
    float per_range = 1 / MAX(high - low, smallest * top);
    Grids grids;
    for (int i = 0; i < GRIDS; i++) {
        grids.inverse[i] = (top + extra_steps[i]) * per_range;
        float zero = -low * grids.inverse[i] - extra_steps[i] / 2;
        zero = nearest(MIN(MAX(zero, 0), top));
        grids.lowest[i] = -zero;
        grids.highest[i] = top - zero;
    }
    try_grids(x, count, &grids);
    float scales[GRIDS];
    int best = 0;
    for (int i = 0; i < GRIDS; i++)
        scales[i] = grids.xq[i] / MAX(grids.qq[i], 1);
    for (int i = 1; i < GRIDS; i++)
        best = scales[i] * grids.xq[i] > scales[best] * grids.xq[best] ? i : best;
    block->scale = (float)number_fit(scale_dtype, (Number){.f = MAX(scales[best], smallest)}).f;
    block->zero = (uint8_t)-grids.lowest[best];
    block->error = round_to_grid(x, count, block->scale, block->zero, top, block->codes);
}

/* A small float without its sign. Codes rise with values. */
typedef struct Minifloat {
    int mantissa_bits, min_exponent;
    uint8_t top, sign;
} Minifloat;

static const Minifloat E2M1 = {1, 0, 0x07, 0x08}, E4M3 = {3, -6, 0x7e, 0x80};

static float decode(Minifloat type, int code)
{
    int unit = 1 << type.mantissa_bits, exponent = code / unit;
    return ldexpf((float)(code % unit + (exponent ? unit : 0)),
                  MAX(exponent - 1, 0) + type.min_exponent - type.mantissa_bits);
}

static uint8_t encode(Minifloat type, float size)
{
    size = MIN(size, 1024);
    int exponent = MAX(size > 0 ? ilogbf(size) : type.min_exponent, type.min_exponent);
    int code = ((exponent - type.min_exponent) << type.mantissa_bits) +
               (int)rintf(ldexpf(size, type.mantissa_bits - exponent));
    return (uint8_t)MIN(code, type.top);
}

static void try_scale(Minifloat type, const float *x, size_t count, Block candidate, float scale,
                      Block *best)
{
    candidate.error = 0;
    for (size_t i = 0; i < count; i++) {
        uint8_t code = encode(type, fabsf(x[i]) / scale);
        float error = fabsf(x[i]) - decode(type, code) * scale;
        candidate.error += error * error;
        candidate.codes[i] = code | (x[i] < 0 && code ? type.sign : 0);
    }
    if (candidate.error < best->error)
        *best = candidate;
}

/* The power of two that is at least `size`. */
static float power_above(float size)
{
    return exp2f(ceilf(log2f(MAX(size, 0x1p-100F))));
}

/* MXFP4's scales are powers of two. Written as E4M3 they span 2^-9 to 2^8 of this factor, so a
 * block below 2^-17 of the tensor's largest gets a coarser scale than it could have. */
float tensor_factor(const Format *format, float largest)
{
    return format->kind == MXFP4 ? power_above(largest / 6) / 256
                                 : MAX(largest, 0x1p-90F) / (6 * 448);
}

void quantize_block(const Format *format, Dtype scale_dtype, float factor, const float *x,
                    size_t count, Block *block)
{
    float low, high;
    block->squares = block_range(x, count, &low, &high);
    if (!isfinite(block->squares))
        return;
    if (format->kind == AFFINE) {
        quantize_affine(format->bits, scale_dtype, x, count, low, high, block);
        return;
    }
    float largest = MAX(-low, high);
    Block candidate = *block;
    block->error = INFINITY;
    for (int step = 0; step < (format->kind == NVFP4 ? 8 : 2); step++) {
        if (format->kind == MXFP8) {
            candidate.scale = ldexpf(power_above(largest / 448), -step);
            try_scale(E4M3, x, count, candidate, candidate.scale, block);
            continue;
        }
        float power = ldexpf(power_above(largest / 6) / factor, -step);
        int code = format->kind == MXFP4 ? encode(E4M3, MIN(MAX(power, 0x1p-9F), 256))
                                         : encode(E4M3, largest / 6 / factor) + step - 2;
        candidate.scale_code = (uint8_t)MIN(MAX(code, 1), E4M3.top);
        try_scale(E2M1, x, count, candidate, decode(E4M3, candidate.scale_code) * factor, block);
    }
}
