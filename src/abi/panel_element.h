/* Reads single weights of the layout in panel.h, on the host or on a GPU. */
#pragma once

#include "abi/dtype.h"
#include "abi/panel.h"

#include <math.h>
#include <string.h>

#ifdef __CUDACC__
#define ANYWHERE static inline __host__ __device__
#else
#define ANYWHERE static inline
#endif

/* A weight's panels, and all that it takes to read them. */
typedef struct PanelTable {
    const uint8_t *bytes;
    int64_t panels_per_row;
    StripLayout strip;
    FormatKind kind;
    int bits;
    Dtype scale_dtype; /* of an integer format */
    float factor;      /* of an FP4 format */
} PanelTable;

ANYWHERE uint32_t little_endian(const uint8_t *bytes, int size)
{
    uint32_t number = 0;
    for (int i = 0; i < size; i++)
        number |= (uint32_t)bytes[i] << 8 * i;
    return number;
}

/* The part of a code that one plane holds. `output` and `input` count within the strip. */
ANYWHERE unsigned plane_bits(const uint8_t *plane, int width, int output, int input)
{
    enum { INPUTS_PER_PAIR_GROUP = 8, HALF_WORD = 16 };
    if (!width)
        return 0;
    int lane = input % INPUTS_PER_PAIR_GROUP / 2 * LANES_PER_INPUT + output / 2;
    int pair = input / INPUTS_PER_PAIR_GROUP * 2 + output % 2;
    uint32_t word = little_endian(
        plane + (ptrdiff_t)(PLANE_WORD(width, pair) * LANES + lane) * WORD_BYTES, WORD_BYTES);
    return word >> (PLANE_SHIFT(width, pair) + input % 2 * HALF_WORD) & ((1U << width) - 1);
}

ANYWHERE unsigned strip_code(const uint8_t *strip, int bits, int output, int input)
{
    int low = LOW_PLANE_BITS(bits);
    return plane_bits(strip, low, output, input) |
           plane_bits(strip + (ptrdiff_t)low * WORD_STRIDE, bits - low, output, input) << low;
}

/* Of a type with a sign bit. Codes for infinity and NaN are read as numbers. */
ANYWHERE float minifloat(unsigned code, int exponent_bits, int mantissa_bits)
{
    unsigned unit = 1U << mantissa_bits;
    int exponent = (int)(code >> mantissa_bits & ((1U << exponent_bits) - 1));
    int bias = (1 << (exponent_bits - 1)) - 1;
    float magnitude = ldexpf((float)(code % unit + (exponent ? unit : 0)),
                             (exponent ? exponent : 1) - bias - mantissa_bits);
    return code >> (exponent_bits + mantissa_bits) ? -magnitude : magnitude;
}

ANYWHERE float integer_scale(const uint8_t *scales, Dtype dtype, ptrdiff_t index)
{
    if (dtype == F16)
        return minifloat(little_endian(scales + 2 * index, 2), 5, 10);
    uint32_t bits = dtype == F32 ? little_endian(scales + 4 * index, 4)
                                 : little_endian(scales + 2 * index, 2) << 16;
    float scale;
    memcpy(&scale, &bits, sizeof scale);
    return scale;
}

ANYWHERE float panel_element(const PanelTable *table, int64_t row, int64_t column)
{
    enum { E8M0_BIAS = 127 };
    int64_t panel = row / PANEL * table->panels_per_row + column / PANEL;
    const uint8_t *strip =
        table->bytes + (panel * STRIPS + row % PANEL / STRIP) * table->strip.size;
    const uint8_t *scales = strip + table->strip.scales;
    int output = (int)(row % STRIP), input = (int)(column % PANEL);
    int index = input / table->strip.block * STRIP + output;
    unsigned code = strip_code(strip, table->bits, output, input);
    switch (table->kind) {
    case AFFINE:
        return ((float)code - (float)strip[table->strip.zeros + index]) *
               integer_scale(scales, table->scale_dtype, index);
    case MXFP8: return ldexpf(minifloat(code, 4, 3), scales[index] - E8M0_BIAS);
    default: return minifloat(code, 2, 1) * (table->factor * minifloat(scales[index], 4, 3));
    }
}
