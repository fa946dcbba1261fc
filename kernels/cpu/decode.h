/* A strip's weights as vectors of floats, for which the compiler picks the instructions. Eight
 * lanes hold the same inputs, so the 16 outputs are the even ones of those lanes and then the odd
 * ones: one vector or two, as the processor has them. */
#pragma once

#include "product.h"

#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

#ifdef __AVX512F__
enum { PARTS = 1 };
#define TWICE 0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 2, 3, 4, 5, 6, 7
#define ODD(part) ((Words){0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1} + (uint32_t)(part))
#else
enum { PARTS = 2 };
#define TWICE 0, 1, 2, 3, 4, 5, 6, 7
#define ODD(part) ((Words){0} + (uint32_t)(part))
#endif

enum { WIDTH = STRIP / PARTS, SAME_INPUTS = 8 };
typedef float Floats __attribute__((vector_size(4 * WIDTH)));
typedef int32_t Ints __attribute__((vector_size(4 * WIDTH)));
typedef uint32_t Words __attribute__((vector_size(4 * WIDTH)));
typedef uint32_t EightWords __attribute__((vector_size(32)));
typedef uint16_t EightShorts __attribute__((vector_size(16)));

/* What the compiler is to know when it inlines. */
typedef struct Coding {
    FormatKind kind;
    int bits;
} Coding;

INLINE EightWords load_words(const char *bytes)
{
    EightWords words;
    memcpy(&words, bytes, sizeof words);
    return words;
}

/* Of each lane's word, the field at `from` for its even output and the next for its odd one. */
INLINE Words fields(EightWords lanes, int from, int width, int part)
{
    Words words = __builtin_shufflevector(lanes, lanes, TWICE);
    return words >> (ODD(part) * (uint32_t)width + (uint32_t)from) & ((1U << width) - 1);
}

INLINE Words bytes_at(const char *bytes, int part)
{
    EightShorts pairs;
    memcpy(&pairs, bytes, sizeof pairs);
    return fields(__builtin_convertvector(pairs, EightWords), 0, 8, part);
}

INLINE Floats to_floats(Words integers)
{
    return __builtin_convertvector((Ints)integers, Floats);
}

/* Subnormal codes are read as normal ones and corrected, since arithmetic on subnormal floats is a
 * hundred times slower. */
INLINE Floats minifloats(Words codes, int exponent, int mantissa)
{
    uint32_t zero_exponent = 127U - ((1U << (exponent - 1)) - 1);
    Words size = codes & ((1U << (exponent + mantissa)) - 1);
    Words normal = (size << (23 - mantissa)) + (zero_exponent << 23);
    Words least = (Words){0} + ((zero_exponent + 1) << 23);
    Words small = (Words)((Floats)normal * 2 - (Floats)least),
          is_small = (Words)((Ints)normal < (Ints)least);
    return (Floats)((small & is_small) | (normal & ~is_small) |
                    codes >> (exponent + mantissa) << 31);
}

INLINE Floats floats_at(const char *bytes, Dtype dtype, int part)
{
    EightWords a = load_words(bytes);
    if (dtype != F32)
        return dtype == F16 ? minifloats(fields(a, 0, 16, part), 5, 10)
                            : (Floats)(fields(a, 0, 16, part) << 16);
    EightWords b = load_words(bytes + sizeof a);
    EightWords even = __builtin_shufflevector(a, b, 0, 2, 4, 6, 8, 10, 12, 14),
               odd = __builtin_shufflevector(a, b, 1, 3, 5, 7, 9, 11, 13, 15);
    return (Floats)((__builtin_shufflevector(even, even, TWICE) & (ODD(part) - 1)) |
                    (__builtin_shufflevector(odd, odd, TWICE) & -ODD(part)));
}

/* A weight is (code - zero) * scale. */
typedef struct Grid {
    Floats scale, zero;
} Grid;

INLINE Grid grid_of(Coding coding, Dtype dtype, const char *strip, StripLayout layout, int block,
                    int part)
{
    const char *scales = strip + layout.scales;
    ptrdiff_t first = (ptrdiff_t)block * STRIP;
    if (coding.kind == AFFINE)
        return (Grid){.scale = floats_at(scales + first * (dtype == F32 ? 4 : 2), dtype, part),
                      .zero = to_floats(bytes_at(strip + layout.zeros + first, part))};
    Words bytes = bytes_at(scales + first, part);
    return (Grid){.scale = coding.bits == 4 ? minifloats(bytes, 4, 3) : (Floats)(bytes << 23)};
}

INLINE Words plane_fields(const char *plane, int width, int pair, int second, int part)
{
    return fields(load_words(plane + (ptrdiff_t)PLANE_WORD(width, pair) * LANES * 4),
                  PLANE_SHIFT(width, pair) + 16 * second, width, part);
}

/* The first or second code of an even pair and the next, in the eight lanes that start at `lanes`.
 */
INLINE Floats codes_of(Coding coding, const char *lanes, int pair, int second, int part)
{
    int low = LOW_PLANE(coding.bits), high = coding.bits - low;
    Words codes = plane_fields(lanes, low, pair, second, part);
    if (high)
        codes |= plane_fields(lanes + (ptrdiff_t)low * LANES * 4, high, pair, second, part) << low;
    return coding.kind == AFFINE ? to_floats(codes)
           : coding.bits == 4    ? minifloats(codes, 2, 1)
                                 : minifloats(codes, 4, 3);
}
