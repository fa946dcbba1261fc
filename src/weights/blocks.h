/* Quantizes one block: searches for the scale that leaves the least squared error. */
#pragma once

#include "weights/dtype.h"
#include "weights/grid.h"

typedef enum FormatKind { AFFINE, MXFP4, NVFP4, MXFP8 } FormatKind;

typedef struct Format {
    const char *name;
    FormatKind kind;
    int bits;
    int block; /* 0 if it can be chosen */
} Format;

extern const Format formats[8];
enum { DEFAULT_BLOCK = 32 };

typedef struct Block {
    uint8_t codes[LARGEST_BLOCK];
    /* AFFINE and MXFP8: the factor itself. The FP4 formats: an E4M3 code, to be multiplied by the
     * tensor's factor. */
    float scale;
    uint8_t scale_code, zero;
    float squares, error; /* sums of squares, of the elements and of their errors */
} Block;

/* An FP4 format's factor for a whole tensor, from its largest magnitude. */
float tensor_factor(const Format *format, float largest);

/* `scale_dtype` is the type in which an affine scale is stored. */
void quantize_block(const Format *format, Dtype scale_dtype, float factor, const float *x,
                    size_t count, Block *block);
