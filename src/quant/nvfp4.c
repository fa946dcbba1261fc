/* Eight scales are tried for each block, side by side in the compiler's generic vectors. Only exact
 * IEEE operations are used, so every instruction set gives the same bits. */
#include "quant/nvfp4.h"

#include "abi/format.h"
#include "quant/minifloat.h"
#include "weights/vector.h"

#include <math.h>
#include <string.h>

/* The trials are the E4M3 codes around that of the scale which clips nothing. */
enum { TRIALS = 8, TRIALS_BELOW = 2, TOP_E4M3 = 0x7e, E2M1_SIGN = 0x08 };
enum { F32_EXPONENT = 0x7f800000, F32_MAGNITUDE = 0x7fffffff };

/* A compiler takes apart, element by element, a comparison that is wider than the registers. */
#if HAVE_SIMD
enum { WIDTH = VECTOR_WIDTH };
#else
enum { WIDTH = 4 };
#endif
typedef float Floats __attribute__((vector_size(WIDTH * sizeof(float))));
typedef int32_t Ints __attribute__((vector_size(WIDTH * sizeof(int32_t))));

/* Vectors are passed only to functions that are inlined. */
#pragma GCC diagnostic ignored "-Wpsabi"
#define INLINE static inline __attribute__((always_inline))

#define ALL(x) ((Floats){0} + (x))
#define CHOOSE(mask, a, b) (((mask) & (Ints)(a)) | (~(mask) & (Ints)(b)))
#define LESSER(a, b) ((Floats)CHOOSE((a) < (b), a, b))

/* Rounds magnitudes to 0, 0.5, 1, 1.5, 2, 3, 4 or 6, by adding a number whose last bit is the step.
 */
INLINE void round_to_e2m1(Floats *x)
{
    Floats clipped = LESSER(*x, ALL(6)), power = (Floats)((Ints)clipped & F32_EXPONENT);
    Floats rounder = (Floats)CHOOSE(power < 1, ALL(1), power) * 0x1.8p22F;
    *x = clipped + rounder - rounder;
}

/* Replaces the code of the scale that clips nothing by the best one. Returns the squared error. */
INLINE float choose_scale(const float *x, const float *scales_by_code, uint8_t *code)
{
    int first = *code;
    float errors[TRIALS];
    for (int trial = 0; trial < TRIALS; trial += WIDTH) {
        Floats scales, sums = {0};
        memcpy(&scales, scales_by_code + first + trial, sizeof scales);
        for (int i = 0; i < FP4_BLOCK_SIZE; i++) {
            Floats rounded = fabsf(x[i]) / scales;
            round_to_e2m1(&rounded);
            Floats error = fabsf(x[i]) - rounded * scales;
            sums += error * error;
        }
        memcpy(errors + trial, &sums, sizeof sums);
    }
    int best = 0;
    for (int i = 1; i < TRIALS; i++)
        best = errors[i] < errors[best] ? i : best;
    *code = (uint8_t)MIN(MAX(first + best - TRIALS_BELOW, 1), TOP_E4M3);
    return errors[best];
}

INLINE void write_codes(const float *x, float scale, uint8_t *codes)
{
    for (int first = 0; first < FP4_BLOCK_SIZE; first += WIDTH) {
        Floats elements;
        memcpy(&elements, x + first, sizeof elements);
        Floats value = (Floats)((Ints)elements & F32_MAGNITUDE) / scale;
        round_to_e2m1(&value);
        /* A code rises with its value by 2, then by 1, then by 1/2. */
        Floats lower = LESSER(2 * value, value + 2);
        Ints code = __builtin_convertvector(LESSER(lower, value / 2 + 4), Ints);
        code |= (elements < 0) & (code > 0) & E2M1_SIGN;
        for (int i = 0; i < WIDTH; i++)
            codes[first + i] = (uint8_t)code[i];
    }
}

/* As integers, which the compiler may compare in any order. */
INLINE float largest_magnitude(const float *x)
{
    int32_t largest = 0;
    for (int i = 0; i < FP4_BLOCK_SIZE; i++)
        largest = MAX(largest, (int32_t)(float_bits(x[i]) & F32_MAGNITUDE));
    return float_of_bits((uint32_t)largest);
}

INLINE double round_row(float global_scale, const float *x, Row row)
{
    /* By code + TRIALS_BELOW, and clamped at both ends. */
    float scales[TOP_E4M3 + TRIALS];
    for (int i = 0; i < (int)COUNT(scales); i++)
        scales[i] = small_float_value(F8E4M3, (uint8_t)MIN(MAX(i - TRIALS_BELOW, 1), TOP_E4M3)) *
                    global_scale;
    /* Each step waits for the one before it, so only separate loops keep the processor busy. */
    for (size_t block = 0; block < row.blocks; block++)
        row.bytes[block] = small_float_code(F8E4M3, largest_magnitude(x + block * FP4_BLOCK_SIZE) /
                                                        6 / global_scale);
    double errors = 0;
    for (size_t block = 0; block < row.blocks; block++)
        errors += choose_scale(x + block * FP4_BLOCK_SIZE, scales, &row.bytes[block]);
    for (size_t block = 0; block < row.blocks; block++) {
        size_t first = block * FP4_BLOCK_SIZE;
        row.scales[block] = scales[row.bytes[block] + TRIALS_BELOW];
        write_codes(x + first, row.scales[block], row.codes + first);
    }
    return errors;
}

#if HAVE_SIMD
VECTORIZED static double round_row_in_vectors(float global_scale, const float *x, Row row)
{
    return round_row(global_scale, x, row);
}
#endif

double round_to_nvfp4(float global_scale, const float *x, Row row)
{
#if HAVE_SIMD
    if (has_simd())
        return round_row_in_vectors(global_scale, x, row);
#endif
    return round_row(global_scale, x, row);
}
