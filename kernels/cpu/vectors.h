/* The compiler's generic vectors. The 16 outputs of a strip are PARTS of them. */
#pragma once

#include "gemm.h"

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

#ifdef __AVX512F__
enum { PARTS = 1 };
#else
enum { PARTS = 2 };
#endif

enum { VECTOR_WIDTH = STRIP / PARTS };
typedef float Floats __attribute__((vector_size(VECTOR_WIDTH * sizeof(float))));
typedef int32_t Ints __attribute__((vector_size(VECTOR_WIDTH * sizeof(int32_t))));
typedef uint32_t Words __attribute__((vector_size(VECTOR_WIDTH * sizeof(uint32_t))));

enum { F32_SIGN_BIT = 31, F32_MANTISSA_BITS = 23, F32_BIAS = 127 };

/* `mask` is the result of comparing vectors. */
#define CHOOSE(mask, a, b) (((mask) & (Ints)(a)) | (~(mask) & (Ints)(b)))

INLINE Floats integers_to_floats(Words integers)
{
    return __builtin_convertvector((Ints)integers, Floats);
}

INLINE float sum_of_elements(Floats x)
{
    float sum = 0;
    for (int i = 0; i < VECTOR_WIDTH; i++)
        sum += x[i];
    return sum;
}
