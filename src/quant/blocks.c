#include "quant/blocks.h"

#include "abi/half.h"
#include "quant/minifloat.h"
#include "quant/nvfp4.h"
#include "weights/convert.h"

#include <math.h>

/* No scale is smaller than these, so that dividing by one stays finite. The first is f16's least.
 */
#define SMALLEST_F16_SCALE 0x1p-24F
#define SMALLEST_SCALE 0x1p-100F
#define SMALLEST_NVFP4_RANGE 0x1p-90F

#define LARGEST_E2M1 6.0F
#define LARGEST_E4M3 448.0F
#define SMALLEST_E4M3_POWER 0x1p-9F
#define LARGEST_E4M3_POWER 0x1p8F

/* The scales that are tried for a block of an MX format: powers of two, downwards from the one that
 * clips nothing. */
enum { MX_TRIALS = 2 };

/* Sums of squares, of elements and of their errors. */
typedef struct Sums {
    double squares, errors;
} Sums;

static Sums quantize_affine(Encoding encoding, Dtype scale_dtype, const float *x, Row row)
{
    Sums sums = {0};
    Blocks blocks = {.size = row.block,
                     .top = (float)((1 << encoding.format->bits) - 1),
                     .is_symmetric = encoding.is_symmetric};
    for (size_t first = 0; first < row.blocks; first += blocks.count) {
        blocks.x = x + first * row.block;
        blocks.count = MIN(row.blocks - first, MOST_BLOCKS);
        sums.squares +=
            choose_grids(&blocks, scale_dtype == F16 ? SMALLEST_F16_SCALE : SMALLEST_SCALE);
        if (!isfinite(sums.squares))
            break;
        /* The codes must suit the scales as they will be stored. */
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

/* One way to write a block of a float format. */
typedef struct Candidate {
    float scale, error;
    uint8_t scale_code, codes[DEFAULT_BLOCK_SIZE];
} Candidate;

static void try_scale(Minifloat type, const float *x, size_t count, Candidate candidate,
                      Candidate *best)
{
    for (size_t i = 0; i < count; i++) {
        uint8_t code = minifloat_code(type, fabsf(x[i]) / candidate.scale);
        float error = fabsf(x[i]) - minifloat_value(type, code) * candidate.scale;
        candidate.error += error * error;
        candidate.codes[i] = code | (x[i] < 0 && code ? type.sign : 0);
    }
    if (candidate.error < best->error)
        *best = candidate;
}

/* The power of two that is at least `size`. */
static float power_above(float size)
{
    int exponent;
    float fraction = frexpf(MAX(size, SMALLEST_SCALE), &exponent);
    return isfinite(fraction) ? ldexpf(fraction > 0.5F ? 1 : 0.5F, exponent) : fraction;
}

/* MXFP4's scales are powers of two. Written as E4M3 they span 2^-9 to 2^8 of the global scale, so a
 * block below 2^-17 of the tensor's largest gets a coarser scale than it could have. */
float choose_global_scale(const Format *format, float largest)
{
    if (format->kind == MXFP4)
        return power_above(largest / LARGEST_E2M1) / LARGEST_E4M3_POWER;
    return MAX(largest, SMALLEST_NVFP4_RANGE) / (LARGEST_E2M1 * LARGEST_E4M3);
}

/* The scale of one trial, for a block whose largest magnitude is `largest`. */
static Candidate trial_scale(FormatKind kind, float global_scale, float largest, int trial)
{
    if (kind == MXFP8)
        return (Candidate){.scale = ldexpf(power_above(largest / LARGEST_E4M3), -trial)};
    float power = ldexpf(power_above(largest / LARGEST_E2M1) / global_scale, -trial);
    int code = minifloat_code(E4M3, MIN(MAX(power, SMALLEST_E4M3_POWER), LARGEST_E4M3_POWER));
    return (Candidate){.scale = minifloat_value(E4M3, code) * global_scale,
                       .scale_code = (uint8_t)code};
}

static Candidate choose_scale(FormatKind kind, float global_scale, const float *x, size_t count,
                              float largest)
{
    Candidate best = {.error = INFINITY};
    for (int trial = 0; trial < MX_TRIALS; trial++) {
        Candidate candidate = trial_scale(kind, global_scale, largest, trial);
        if (kind == MXFP8) /* a constant type lets the compiler simplify the loop */
            try_scale(E4M3, x, count, candidate, &best);
        else
            try_scale(E2M1, x, count, candidate, &best);
    }
    return best;
}

static Sums quantize_mx(FormatKind kind, float global_scale, const float *elements, Row row)
{
    Sums sums = {0};
    for (size_t block = 0; block < row.blocks; block++) {
        const float *x = elements + block * row.block;
        float largest = 0, squares = 0;
        for (size_t i = 0; i < row.block; i++) {
            largest = MAX(largest, fabsf(x[i]));
            squares += x[i] * x[i];
        }
        sums.squares += squares;
        if (!isfinite(squares))
            break;
        Candidate best = choose_scale(kind, global_scale, x, row.block, largest);
        memcpy(row.codes + block * row.block, best.codes, row.block);
        row.scales[block] = best.scale;
        row.bytes[block] = best.scale_code;
        sums.errors += best.error;
    }
    return sums;
}

static Sums quantize_nvfp4(float global_scale, const float *x, Row row)
{
    Sums sums = {0};
    for (size_t block = 0; block < row.blocks; block++) {
        float squares = 0;
        for (size_t i = 0; i < row.block; i++)
            squares += x[block * row.block + i] * x[block * row.block + i];
        sums.squares += squares;
    }
    if (isfinite(sums.squares))
        sums.errors = round_to_nvfp4(global_scale, x, row);
    return sums;
}

double quantize_row(Encoding encoding, Dtype scale_dtype, float global_scale, const float *x,
                    Row row)
{
    FormatKind kind = encoding.format->kind;
    Sums sums;
    switch (kind) {
    case AFFINE: sums = quantize_affine(encoding, scale_dtype, x, row); break;
    case NVFP4: sums = quantize_nvfp4(global_scale, x, row); break;
    default: sums = quantize_mx(kind, global_scale, x, row);
    }
    if (!isfinite(sums.squares))
        return NAN;
    return sums.squares > 0 ? sums.errors / sums.squares : 0;
}
