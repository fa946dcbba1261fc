/* The inner loop of a transpose, with vector instructions where the processor has them. */
#pragma once

#include <stddef.h>

/* out[column][row] = in[row][column], for elements of `item` bytes. Strides are in bytes. */
void transpose(char *out, size_t out_stride, const char *in, size_t in_stride, size_t rows,
               size_t columns, size_t item);
