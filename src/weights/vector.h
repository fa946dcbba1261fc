/* The processor's vector of floats, and the operations that C's operators do not give. The loops
 * of simd.h are written once in these terms. Use it only if HAVE_SIMD. */
#pragma once

#include "weights/simd.h"

#define UNROLLED _Pragma("GCC unroll 8")

#if HAVE_SIMD && defined(__x86_64__)
#include "weights/vector_avx2.h"
#elif HAVE_SIMD
#include "weights/vector_neon.h"
#endif
