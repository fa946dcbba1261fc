/* A strip's weights as vectors of floats. A vector is the eight lanes that hold the same inputs:
 * the strip's even outputs, or its odd ones. The compiler picks the instructions. */
#pragma once

#include "product.h"

#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

enum { WIDTH = 8 };
typedef float Floats __attribute__((vector_size(4 * WIDTH)));
typedef int32_t Ints __attribute__((vector_size(4 * WIDTH)));
typedef uint32_t Words __attribute__((vector_size(4 * WIDTH)));
typedef uint16_t Shorts __attribute__((vector_size(2 * WIDTH)));

/* What the compiler is to know when it inlines. */
typedef struct Coding {
    FormatKind kind;
    int bits;
} Coding;

INLINE Words load_words(const char *bytes)
{
    Words words;
    memcpy(&words, bytes, sizeof words);
    return words;
}

INLINE Words field(Words words, int from, int width)
{
    return words >> from & ((1U << width) - 1);
}

INLINE Floats to_floats(Words integers)
{
    return __builtin_convertvector((Ints)integers, Floats);
}

/* Subnormal codes are read as normal ones and corrected, since arithmetic on subnormal floats is a
 * hundred times slower. */
INLINE Floats minifloats(Words words, int from, int exponent, int mantissa)
{
    uint32_t zero_exponent = 127U - ((1U << (exponent - 1)) - 1);
    Words size = field(words, from, exponent + mantissa);
    Words normal = (size << (23 - mantissa)) + (zero_exponent << 23);
    Words least = (Words){0} + ((zero_exponent + 1) << 23);
    Words small = (Words)((Floats)normal * 2 - (Floats)least),
          is_small = (Words)((Ints)normal < (Ints)least);
    return (Floats)((small & is_small) | (normal & ~is_small) |
                    words >> (from + exponent + mantissa) << 31);
}

INLINE Words every_other_byte(const char *bytes, int odd)
{
    Shorts pairs;
    memcpy(&pairs, bytes, sizeof pairs);
    return field(__builtin_convertvector(pairs, Words), 8 * odd, 8);
}

/* A weight is (code - zero) * scale. */
typedef struct Grid {
    Floats scale, zero;
} Grid;

INLINE Grid grid_of(Coding coding, Dtype dtype, const char *strip, StripLayout layout, int block,
                    int odd)
{
    const char *scales = strip + layout.scales;
    ptrdiff_t first = (ptrdiff_t)block * STRIP;
    if (coding.kind != AFFINE) {
        Words bytes = every_other_byte(scales + first, odd);
        return (Grid){coding.bits == 4 ? minifloats(bytes, 0, 4, 3) : (Floats)(bytes << 23)};
    }
    Grid grid = {.zero = to_floats(every_other_byte(strip + layout.zeros + first, odd))};
    if (dtype == F32) {
        Words a = load_words(scales + 4 * first), b = load_words(scales + 4 * first + sizeof a);
        grid.scale = (Floats)(odd ? __builtin_shufflevector(a, b, 1, 3, 5, 7, 9, 11, 13, 15)
                                  : __builtin_shufflevector(a, b, 0, 2, 4, 6, 8, 10, 12, 14));
    } else {
        Words pairs = load_words(scales + 2 * first);
        grid.scale =
            dtype == F16 ? minifloats(pairs, 16 * odd, 5, 10) : (Floats)(pairs >> 16 * odd << 16);
    }
    return grid;
}

INLINE Words plane_field(const char *plane, int width, int lane, int pair, int second)
{
    return field(load_words(plane + (ptrdiff_t)(PLANE_WORD(width, pair) * LANES + lane) * 4),
                 PLANE_SHIFT(width, pair) + 16 * second, width);
}

/* The first or second code of a pair, in eight lanes from `lane` on. */
INLINE Floats codes_of(Coding coding, const char *strip, int lane, int pair, int second)
{
    int low = LOW_PLANE(coding.bits), high = coding.bits - low;
    Words codes = plane_field(strip, low, lane, pair, second);
    if (high)
        codes |= plane_field(strip + (ptrdiff_t)low * LANES * 4, high, lane, pair, second) << low;
    return coding.kind == AFFINE ? to_floats(codes)
           : coding.bits == 4    ? minifloats(codes, 0, 2, 1)
                                 : minifloats(codes, 0, 4, 3);
}
