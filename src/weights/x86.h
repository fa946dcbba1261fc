/* Inner loops in x86 vector instructions. Each has a portable twin that gives the same bits, and
 * may be called only if x86_has_avx2(). */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#if defined(__x86_64__) && !defined(PORTABLE)
#define HAVE_X86 1
#else
#define HAVE_X86 0
#endif

bool x86_has_avx2(void);

/* As transpose(), for 2- and 4-byte elements, in square blocks of this many bytes a side. */
enum { X86_TRANSPOSE_BYTES = 64 };
void x86_transpose(char *out, size_t out_stride, const char *in, size_t in_stride, size_t rows,
                   size_t columns, size_t item);
