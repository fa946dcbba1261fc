#include "weights/blocks.h"

#include "base/arena.h"
#include "weights/grid.h"
#include "weights/half.h"

#include <math.h>

const Format formats[8] = {
    {"int3", AFFINE, 3}, {"int4", AFFINE, 4},     {"int5", AFFINE, 5},     {"int6", AFFINE, 6},
    {"int8", AFFINE, 8}, {"mxfp4", MXFP4, 4, 32}, {"nvfp4", NVFP4, 4, 16}, {"mxfp8", MXFP8, 8, 32},
};

static void quantize_affine(int bits, Dtype scale_dtype, const float *x, size_t count, Block *block)
{
    Grid grid = {scale_dtype == F16 ? 0x1p-24F : 0x1p-100F, .top = (float)((1 << bits) - 1)};
    block->squares = choose_grid(x, count, &grid);
    if (!isfinite(block->squares))
        return;
    if (scale_dtype != F32)
        grid.scale = scale_dtype == F16 ? f16_to_float(f16_from_float(grid.scale))
                                        : bf16_to_float(bf16_from_float(grid.scale));
    block->scale = grid.scale;
    block->zero = (uint8_t)grid.zero;
    block->error = round_to_grid(x, count, grid, block->codes);
}

/* A small float without its sign. Codes rise with values. */
typedef struct Minifloat {
    int mantissa_bits, min_exponent;
    uint8_t top, sign;
} Minifloat;

static const Minifloat E2M1 = {1, 0, 0x07, 0x08}, E4M3 = {3, -6, 0x7e, 0x80};

static float power_of_two(int exponent)
{
    return float_of_bits((uint32_t)(exponent + 127) << 23);
}

static float decode(Minifloat type, int code)
{
    int unit = 1 << type.mantissa_bits, exponent = code / unit;
    return (float)(code % unit + (exponent ? unit : 0)) *
           power_of_two(MAX(exponent - 1, 0) + type.min_exponent - type.mantissa_bits);
}

static uint8_t encode(Minifloat type, float size)
{
    size = MIN(size, 1024);
    int exponent = MAX((int)(float_bits(size) >> 23) - 127, type.min_exponent);
    int code = ((exponent - type.min_exponent) << type.mantissa_bits) +
               (int)(size * power_of_two(type.mantissa_bits - exponent) + ROUNDER - ROUNDER);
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
    if (format->kind == AFFINE) {
        quantize_affine(format->bits, scale_dtype, x, count, block);
        return;
    }
    float largest = 0;
    *block = (Block){0};
    for (size_t i = 0; i < count; i++) {
        largest = MAX(largest, fabsf(x[i]));
        block->squares += x[i] * x[i];
    }
    if (!isfinite(block->squares))
        return;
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
