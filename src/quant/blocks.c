#include "quant/blocks.h"

#include "abi/half.h"
#include "weights/convert.h"

#include <math.h>

Row row_new(Arena *arena, size_t blocks, size_t block)
{
    return (Row){.blocks = blocks,
                 .block = block,
                 .codes = NEW(arena, uint8_t, blocks * block),
                 .scales = NEW(arena, float, blocks),
                 .bytes = NEW(arena, uint8_t, blocks)};
}

/* Sums of squares, of elements and of their errors. */
typedef struct Sums {
    double squares, errors;
} Sums;

static Sums quantize_affine(int bits, Dtype scale_dtype, const float *x, Row row)
{
    Sums sums = {0};
    Blocks blocks = {.size = row.block, .top = (float)((1 << bits) - 1)};
    for (size_t first = 0; first < row.blocks; first += blocks.count) {
        blocks.x = x + first * row.block;
        blocks.count = MIN(row.blocks - first, MOST_BLOCKS);
        sums.squares += choose_grids(&blocks, scale_dtype == F16 ? 0x1p-24F : 0x1p-100F);
        if (!isfinite(sums.squares))
            break;
        _Alignas(float) char stored[sizeof blocks.scales];
        narrow(stored, scale_dtype, blocks.scales, blocks.count);
        widen(blocks.scales, stored, scale_dtype, blocks.count);
        sums.errors += round_to_grids(&blocks, row.codes + first * row.block);
        for (size_t i = 0; i < blocks.count; i++) {
            row.scales[first + i] = blocks.scales[i];
            row.bytes[first + i] = (uint8_t)blocks.zeros[i];
        }
    }
    return sums;
}

/* A small float without its sign. Codes rise with values. */
typedef struct Minifloat {
    int mantissa_bits, min_exponent;
    uint8_t top, sign;
} Minifloat;

static const Minifloat E2M1 = {.mantissa_bits = 1, .min_exponent = 0, .top = 0x07, .sign = 0x08},
                       E4M3 = {.mantissa_bits = 3, .min_exponent = -6, .top = 0x7e, .sign = 0x80};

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

/* One way to write a block of a float format. */
typedef struct Candidate {
    float scale, error;
    uint8_t scale_code, codes[DEFAULT_BLOCK];
} Candidate;

static void try_scale(Minifloat type, const float *x, size_t count, Candidate candidate,
                      Candidate *best)
{
    for (size_t i = 0; i < count; i++) {
        uint8_t code = encode(type, fabsf(x[i]) / candidate.scale);
        float error = fabsf(x[i]) - decode(type, code) * candidate.scale;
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

static Candidate choose_scale(FormatKind kind, float factor, const float *x, size_t count,
                              float largest)
{
    Candidate best = {.error = INFINITY};
    for (int step = 0; step < (kind == NVFP4 ? 8 : 2); step++) {
        if (kind == MXFP8) {
            try_scale(E4M3, x, count,
                      (Candidate){.scale = ldexpf(power_above(largest / 448), -step)}, &best);
            continue;
        }
        float power = ldexpf(power_above(largest / 6) / factor, -step);
        int code = kind == MXFP4 ? encode(E4M3, MIN(MAX(power, 0x1p-9F), 256))
                                 : encode(E4M3, largest / 6 / factor) + step - 2;
        code = MIN(MAX(code, 1), E4M3.top);
        try_scale(E2M1, x, count,
                  (Candidate){.scale = decode(E4M3, code) * factor,
                              .error = 0,
                              .scale_code = (uint8_t)code},
                  &best);
    }
    return best;
}

static Sums quantize_floats(FormatKind kind, float factor, const float *x, Row row)
{
    Sums sums = {0};
    for (size_t block = 0; block < row.blocks; block++, x += row.block) {
        float largest = 0, squares = 0;
        for (size_t i = 0; i < row.block; i++) {
            largest = MAX(largest, fabsf(x[i]));
            squares += x[i] * x[i];
        }
        sums.squares += squares;
        if (!isfinite(squares))
            break;
        Candidate best = choose_scale(kind, factor, x, row.block, largest);
        memcpy(row.codes + block * row.block, best.codes, row.block);
        row.scales[block] = best.scale;
        row.bytes[block] = best.scale_code;
        sums.errors += best.error;
    }
    return sums;
}

double quantize_row(const Format *format, Dtype scale_dtype, float factor, const float *x, Row row)
{
    Sums sums = format->kind == AFFINE ? quantize_affine(format->bits, scale_dtype, x, row)
                                       : quantize_floats(format->kind, factor, x, row);
    return !isfinite(sums.squares) ? NAN : sums.squares > 0 ? sums.errors / sums.squares : 0;
}
