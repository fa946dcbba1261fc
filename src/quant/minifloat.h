/* The codes of E2M1 and E4M3. */
#pragma once

#include "abi/dtype.h"
#include "abi/half.h"
#include "base/arena.h"
#include "quant/grid.h"

enum { F32_EXPONENT_BIAS = 127, F32_MANTISSA_BITS = 23 };

/* Above both types' ranges, and small enough to keep the arithmetic on exponents in range. */
#define SATURATED 0x1p10F

/* A small float without its sign. Codes rise with values. */
typedef struct Minifloat {
    int mantissa_bits, min_exponent;
    uint8_t top, sign;
} Minifloat;

static const Minifloat E2M1 = {.mantissa_bits = 1, .min_exponent = 0, .top = 0x07, .sign = 0x08},
                       E4M3 = {.mantissa_bits = 3, .min_exponent = -6, .top = 0x7e, .sign = 0x80};

static inline float power_of_two(int exponent)
{
    return float_of_bits((uint32_t)(exponent + F32_EXPONENT_BIAS) << F32_MANTISSA_BITS);
}

static inline float minifloat_value(Minifloat type, int code)
{
    int unit = 1 << type.mantissa_bits, exponent = code / unit;
    return (float)(code % unit + (exponent ? unit : 0)) *
           power_of_two(MAX(exponent - 1, 0) + type.min_exponent - type.mantissa_bits);
}

/* What a code of F4E2M1 or F8E4M3 stands for. */
static inline float small_float_value(Dtype dtype, uint8_t code)
{
    Minifloat type = dtype == F4E2M1 ? E2M1 : E4M3;
    int size = code & (type.sign - 1);
    float value = size > type.top ? NAN : minifloat_value(type, size);
    return code & type.sign ? -value : value;
}

static inline uint8_t minifloat_code(Minifloat type, float size)
{
    size = MIN(size, SATURATED);
    int exponent =
        MAX((int)(float_bits(size) >> F32_MANTISSA_BITS) - F32_EXPONENT_BIAS, type.min_exponent);
    int code = ((exponent - type.min_exponent) << type.mantissa_bits) +
               (int)(size * power_of_two(type.mantissa_bits - exponent) + ROUNDER - ROUNDER);
    return (uint8_t)MIN(code, type.top);
}

/* The code that is nearest to a number. */
static inline uint8_t small_float_code(Dtype dtype, float x)
{
    Minifloat type = dtype == F4E2M1 ? E2M1 : E4M3;
    uint8_t code = minifloat_code(type, fabsf(x));
    return code | (x < 0 && code ? type.sign : 0);
}
