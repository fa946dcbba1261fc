/* Dequantizes a strip with the compiler's generic vectors, so one source serves every instruction
 * set. "Lane" here is a lane of the stored layout (abi/panel.h), not an element of a vector.
 *
 * Vectors run along N. Eight consecutive lanes hold the same inputs for all 16 outputs of a strip,
 * each lane for one even and one odd output. So the outputs come in the order
 *
 *     0 2 4 ... 14   1 3 5 ... 15
 *
 * which is one vector, two or four. The parameter `part` says which. */
#pragma once

#include "cpu/vectors.h"

#include <string.h>
#ifdef __AVX512F__
#include <immintrin.h>
#endif

/* A part takes LANES_PER_PART lanes from FIRST_LANE on, and LANE_OF_ELEMENT lists the one that each
 * of its elements comes from. OUTPUT_PARITY is 0 in the elements of even outputs, and 1 in those of
 * odd ones. EVEN_WORDS and ODD_WORDS select from twice as many words as lanes. */
#if PARTS == 1
#define LANE_OF_ELEMENT 0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 2, 3, 4, 5, 6, 7
#define OUTPUT_PARITY(part)                                                                        \
    ((Words){0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1} + (uint32_t)(part))
#else
#define OUTPUT_PARITY(part) ((Words){0} + (uint32_t)(part) / (PARTS / 2))
#endif
#if PARTS == 2
#define LANE_OF_ELEMENT 0, 1, 2, 3, 4, 5, 6, 7
#endif
#if PARTS == 4
#define LANE_OF_ELEMENT 0, 1, 2, 3
#define EVEN_WORDS 0, 2, 4, 6
#define ODD_WORDS 1, 3, 5, 7
enum { LANES_PER_PART = 4 };
#else
#define EVEN_WORDS 0, 2, 4, 6, 8, 10, 12, 14
#define ODD_WORDS 1, 3, 5, 7, 9, 11, 13, 15
enum { LANES_PER_PART = LANES_PER_INPUT };
#endif
#define FIRST_LANE(part) ((size_t)(part)*LANES_PER_PART % LANES_PER_INPUT)

/* One element for each of a part's lanes. */
typedef uint32_t LaneWords __attribute__((vector_size(LANES_PER_PART * sizeof(uint32_t))));
typedef uint16_t LaneShorts __attribute__((vector_size(LANES_PER_PART * sizeof(uint16_t))));

/* A format as compile-time constants. Inlining specializes the code for each, as a template would.
 */
typedef struct StaticFormat {
    FormatKind kind;
    int bits;
} StaticFormat;

/* `bytes` is the word of the first of eight lanes. */
INLINE LaneWords load_lane_words(const char *bytes, int part)
{
    LaneWords words;
    memcpy(&words, bytes + FIRST_LANE(part) * WORD_BYTES, sizeof words);
    return words;
}

/* Each element gets the word of its lane. With AVX-512, loading and repeating are one operation,
 * which the compiler does not find by itself. */
INLINE Words spread_lanes(const char *bytes, int part)
{
#ifdef __AVX512F__
    return (Words)_mm512_broadcast_i64x4((__m256i)load_lane_words(bytes, part));
#else
    return load_lane_words(bytes, part);
#endif
}

/* Each lane's word has a field of `width` bits at bit `from` for its even output, and the next
 * field for its odd output. */
INLINE Words extract_fields(LaneWords lanes, int from, int width, int part)
{
    Words words = __builtin_shufflevector(lanes, lanes, LANE_OF_ELEMENT);
    return words >> (OUTPUT_PARITY(part) * (uint32_t)width + (uint32_t)from) & ((1U << width) - 1);
}

/* One byte for each of the 16 outputs. */
INLINE Words load_bytes(const char *bytes, int part)
{
    LaneShorts pairs;
    memcpy(&pairs, bytes + FIRST_LANE(part) * sizeof pairs[0], sizeof pairs);
    return extract_fields(__builtin_convertvector(pairs, LaneWords), 0, 8, part);
}

/* Converts small floats with a sign bit, and no infinity or NaN. A subnormal code is first read as
 * if it were normal, and then corrected, since arithmetic on subnormal f32 is a hundred times
 * slower. */
INLINE Floats minifloats_to_floats(Words codes, int exponent_bits, int mantissa_bits)
{
    int sign_bit = exponent_bits + mantissa_bits;
    uint32_t rebias = F32_BIAS - ((1U << (exponent_bits - 1)) - 1);
    Words magnitude = codes & ((1U << sign_bit) - 1);
    Words as_normal =
        (magnitude << (F32_MANTISSA_BITS - mantissa_bits)) + (rebias << F32_MANTISSA_BITS);
    Words smallest_normal = (Words){0} + ((rebias + 1) << F32_MANTISSA_BITS);
    Words as_subnormal = (Words)((Floats)as_normal * 2 - (Floats)smallest_normal);
    Words is_subnormal = (Words)((Ints)as_normal < (Ints)smallest_normal);
    return (Floats)((as_subnormal & is_subnormal) | (as_normal & ~is_subnormal) |
                    codes >> sign_bit << F32_SIGN_BIT);
}

INLINE Floats e2m1_to_floats(Words codes)
{
    return minifloats_to_floats(codes, 2, 1);
}

INLINE Floats e4m3_to_floats(Words codes)
{
    return minifloats_to_floats(codes, 4, 3);
}

INLINE Floats f16_to_floats(Words codes)
{
    return minifloats_to_floats(codes, 5, 10);
}

/* One f32, f16 or bf16 for each of the 16 outputs. */
INLINE Floats load_floats(const char *bytes, Dtype dtype, int part)
{
    if (dtype != F32) {
        Words halves = extract_fields(load_lane_words(bytes, part), 0, 16, part);
        return dtype == F16 ? f16_to_floats(halves) : (Floats)(halves << 16);
    }
    const char *pairs = bytes + FIRST_LANE(part) * 2 * sizeof(float);
    LaneWords first = load_lane_words(pairs, 0), second = load_lane_words(pairs + sizeof first, 0);
    LaneWords even = __builtin_shufflevector(first, second, EVEN_WORDS);
    LaneWords odd = __builtin_shufflevector(first, second, ODD_WORDS);
    Words even_mask = OUTPUT_PARITY(part) - 1, odd_mask = -OUTPUT_PARITY(part);
    return (Floats)((__builtin_shufflevector(even, even, LANE_OF_ELEMENT) & even_mask) |
                    (__builtin_shufflevector(odd, odd, LANE_OF_ELEMENT) & odd_mask));
}

/* A weight is (code - zero_point) * scale. Only the integer formats have a zero point. */
typedef struct QuantParams {
    Floats scale, zero_point;
} QuantParams;

/* `block` is the index of a block in the strip. */
INLINE QuantParams load_quant_params(StaticFormat format, Dtype scale_dtype, const char *strip,
                                     StripLayout layout, int block, int part)
{
    const char *scales = strip + layout.scales;
    ptrdiff_t first = (ptrdiff_t)block * STRIP;
    if (format.kind == AFFINE) {
        return (QuantParams){
            .scale = load_floats(scales + first * SCALE_BYTES(scale_dtype), scale_dtype, part),
            .zero_point = integers_to_floats(load_bytes(strip + layout.zeros + first, part))};
    }
    Words bytes = load_bytes(scales + first, part);
    /* An E8M0 scale is the exponent field of an f32. */
    return (QuantParams){.scale = format.kind == MXFP8 ? (Floats)(bytes << F32_MANTISSA_BITS)
                                                       : e4m3_to_floats(bytes)};
}

INLINE Words load_plane(const char *plane, int width, int pair, int in_pair, int part)
{
    return extract_fields(
        load_lane_words(plane + (ptrdiff_t)PLANE_WORD(width, pair) * WORD_STRIDE, part),
        PLANE_SHIFT(width, pair) + 16 * in_pair, width, part);
}

/* The codes of one input, before their zero point and scale. `lanes` is the first word of eight
 * lanes. `pair` is even, and holds the even outputs; the next pair holds the odd ones. `in_pair` is
 * 0 or 1, for the first or the second input of those pairs. */
INLINE Floats load_codes(StaticFormat format, const char *lanes, int pair, int in_pair, int part)
{
    int low_bits = LOW_PLANE_BITS(format.bits), high_bits = format.bits - low_bits;
    Words codes = load_plane(lanes, low_bits, pair, in_pair, part);
    if (high_bits)
        codes |=
            load_plane(lanes + (ptrdiff_t)low_bits * WORD_STRIDE, high_bits, pair, in_pair, part)
            << low_bits;
    if (format.kind == AFFINE)
        return integers_to_floats(codes);
    return format.kind == MXFP8 ? e4m3_to_floats(codes) : e2m1_to_floats(codes);
}
