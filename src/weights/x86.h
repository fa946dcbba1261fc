/* Inner loops in x86 vector instructions. Each has a portable twin that gives the same bits, and
 * may be called only if x86_has_avx2(). */
#pragma once

#include "quant/grid.h"

#include <stdbool.h>

#if defined(__x86_64__) && !defined(PORTABLE)
#define HAVE_X86 1
#else
#define HAVE_X86 0
#endif

bool x86_has_avx2(void);

/* Counts are multiples of this. */
enum { X86_LANES = 8 };

void x86_widen_f16(float *out, const uint16_t *in, size_t count);
void x86_narrow_f16(uint16_t *out, const float *in, size_t count);

/* See quant/grid.h. */
double x86_choose_grids(Blocks *blocks, float smallest_scale);
float x86_round_to_grids(const Blocks *blocks, uint8_t *codes);

/* As transpose(), for 2- and 4-byte elements, in square blocks of this many bytes a side. */
enum { X86_TRANSPOSE_BYTES = 64 };
void x86_transpose(char *out, size_t out_stride, const char *in, size_t in_stride, size_t rows,
                   size_t columns, size_t item);
