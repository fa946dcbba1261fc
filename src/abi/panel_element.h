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

/* Where one weight lies. */
typedef struct PanelPlace {
    const uint8_t *strip;
    int output, input; /* within the strip */
    int block;         /* the index of its scale and its zero point there */
} PanelPlace;

ANYWHERE PanelPlace panel_place(const PanelTable *table, int64_t row, int64_t column)
{
    int64_t panel = row / PANEL * table->panels_per_row + column / PANEL;
    int output = (int)(row % STRIP), input = (int)(column % PANEL);
    PanelPlace place = {table->bytes + (panel * STRIPS + row % PANEL / STRIP) * table->strip.size,
                        output, input, input / table->strip.block * STRIP + output};
    return place;
}

ANYWHERE float panel_scale(const PanelTable *table, PanelPlace place)
{
    enum { E8M0_BIAS = 127 };
    const uint8_t *scales = place.strip + table->strip.scales;
    switch (table->kind) {
    case AFFINE: return integer_scale(scales, table->scale_dtype, place.block);
    case MXFP8: return ldexpf(1, scales[place.block] - E8M0_BIAS);
    default: return table->factor * minifloat(scales[place.block], 4, 3);
    }
}

ANYWHERE float panel_element(const PanelTable *table, int64_t row, int64_t column)
{
    PanelPlace place = panel_place(table, row, column);
    unsigned code = strip_code(place.strip, table->bits, place.output, place.input);
    float scale = panel_scale(table, place);
    switch (table->kind) {
    case AFFINE:
        return ((float)code - (float)place.strip[table->strip.zeros + place.block]) * scale;
    case MXFP8: return minifloat(code, 4, 3) * scale;
    default: return minifloat(code, 2, 1) * scale;
    }
}
