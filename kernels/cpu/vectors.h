/* The compiler's generic vectors. The 16 outputs of a strip are PARTS of them. */
#pragma once

#include "gemm.h"

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

/* As wide as the registers: 512 bits, 256, or the 128 of NEON and SSE. */
#if defined(__AVX512F__)
#define PARTS 1
#elif defined(__AVX2__)
#define PARTS 2
#else
#define PARTS 4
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
