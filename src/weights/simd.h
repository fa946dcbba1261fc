/* Inner loops in vector instructions: AVX2 on x86, and NEON on Arm. Each has a portable twin that
 * gives the same bits, and may be called only if has_simd(). */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if (defined(__x86_64__) || defined(__aarch64__)) && !defined(PORTABLE)
#define HAVE_SIMD 1
#else
#define HAVE_SIMD 0
#endif

bool has_simd(void);

/* Counts are multiples of this. It is one vector of floats with AVX2, and two with NEON. */
enum { SIMD_LANES = 8 };

void simd_widen_f16(float *out, const uint16_t *in, size_t count);
void simd_narrow_f16(uint16_t *out, const float *in, size_t count);

/* As transpose(), for 2- and 4-byte elements, in square blocks of this many bytes a side. */
enum { SIMD_TRANSPOSE_BYTES = 64 };
void simd_transpose(char *out, size_t out_stride, const char *in, size_t in_stride, size_t rows,
                    size_t columns, size_t item);
