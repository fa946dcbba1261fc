/* Conversions between f32 and the two 16-bit float formats. Narrowing rounds to nearest even.
 *
 *     f32    sign, 8 bits of exponent (bias 127), 23 of mantissa
 *     bf16   the upper half of an f32
 *     f16    sign, 5 bits of exponent (bias 15), 10 of mantissa */
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

enum {
    F16_SIGN_MASK = 0x8000,
    F16_EXPONENT_MASK = 0x7c00, /* all set in infinity and NaN */
    F16_MANTISSA_MASK = 0x03ff,
    F16_QUIET_BIT = 0x0200,
    F16_DROPPED_BITS = 23 - 10, /* of an f32's mantissa */
    BF16_QUIET_BIT = 0x0040,
    F32_EXPONENT_MASK = 0x7f800000,
};

static inline uint32_t float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_of_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* bits >> count, rounded to nearest even. A carry out of the mantissa raises the exponent. */
static inline uint32_t shift_right_rounded(uint32_t bits, int count)
{
    uint32_t just_below_half = (1U << (count - 1)) - 1;
    return (bits + just_below_half + (bits >> count & 1)) >> count;
}

static inline float bf16_to_float(uint16_t half)
{
    return float_of_bits((uint32_t)half << 16);
}

static inline uint16_t bf16_from_float(float value)
{
    uint32_t bits = float_bits(value);
    /* The quiet bit keeps a NaN from becoming infinity when its payload is cut off. */
    return (uint16_t)(isnan(value) ? bits >> 16 | BF16_QUIET_BIT : shift_right_rounded(bits, 16));
}

static inline float f16_to_float(uint16_t half)
{
    uint32_t sign = (uint32_t)(half & F16_SIGN_MASK) << 16;
    uint32_t magnitude = (uint32_t)(half & (F16_EXPONENT_MASK | F16_MANTISSA_MASK))
                         << F16_DROPPED_BITS;
    if ((half & F16_EXPONENT_MASK) == F16_EXPONENT_MASK)
        return float_of_bits(sign | F32_EXPONENT_MASK | magnitude);
    /* Multiplying by 2^(127 - 15) changes the exponent's bias, and normalizes subnormals too. */
    return float_of_bits(sign | float_bits(float_of_bits(magnitude) * 0x1p112F));
}

static inline uint16_t f16_from_float(float value)
{
    const float rounds_to_infinity = 65520.0F, smallest_normal = 0x1p-14F;
    uint32_t sign = float_bits(value) >> 16 & F16_SIGN_MASK;
    float magnitude = fabsf(value);
    if (isnan(value)) {
        uint32_t payload = float_bits(value) >> F16_DROPPED_BITS & F16_MANTISSA_MASK;
        return (uint16_t)(sign | F16_EXPONENT_MASK | F16_QUIET_BIT | payload);
    }
    if (magnitude >= rounds_to_infinity)
        return (uint16_t)(sign | F16_EXPONENT_MASK);
    /* A subnormal f16 is a multiple of 2^-24. */
    if (magnitude < smallest_normal)
        return (uint16_t)(sign | (uint32_t)lrintf(magnitude * 0x1p24F));
    uint32_t rebiased = float_bits(magnitude) - ((127U - 15) << 23);
    return (uint16_t)(sign | shift_right_rounded(rebiased, F16_DROPPED_BITS));
}
