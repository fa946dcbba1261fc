/* Inner loops in x86 vector instructions. Each has a portable twin that gives the same bits, and
 * may be called only if x86_has_avx2(). */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(__x86_64__) && !defined(PORTABLE)
#define HAVE_X86 1
#else
#define HAVE_X86 0
#endif

/* For the files that define such loops. The rest of the program is compiled without AVX2. */
#define X86_AVX2 __attribute__((target("avx2,f16c,fma")))
#define X86_INLINE X86_AVX2 static inline __attribute__((always_inline))
#define X86_UNROLLED _Pragma("GCC unroll 8")

bool x86_has_avx2(void);

/* Counts are multiples of this. */
enum { X86_LANES = 8 };

void x86_widen_f16(float *out, const uint16_t *in, size_t count);
void x86_narrow_f16(uint16_t *out, const float *in, size_t count);

/* As transpose(), for 2- and 4-byte elements, in square blocks of this many bytes a side. */
enum { X86_TRANSPOSE_BYTES = 64 };
void x86_transpose(char *out, size_t out_stride, const char *in, size_t in_stride, size_t rows,
                   size_t columns, size_t item);
