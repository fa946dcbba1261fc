/* The formats of quantized weights. Each stores a code for every weight, and a scale for every
 * block of consecutive weights along K. */
#pragma once

typedef enum FormatKind {
    AFFINE, /* unsigned integers: (code - zero point) * scale */
    MXFP4,  /* E2M1 codes; the scales are powers of two */
    NVFP4,  /* E2M1 codes; E4M3 scales, times one factor for the tensor */
    MXFP8,  /* E4M3 codes; the scales are powers of two */
} FormatKind;

typedef struct Format {
    const char *name; /* as in --quantize, and in QuantizedMatMul's `format` attribute */
    FormatKind kind;
    int bits;  /* of a code */
    int block; /* the block size, or 0 if it can be chosen */
} Format;

enum { FORMAT_COUNT = 8 };
extern const Format formats[FORMAT_COUNT];
#define EACH_FORMAT(format)                                                                        \
    for (const Format *format = formats; format < formats + FORMAT_COUNT; format++)

enum {
    DEFAULT_BLOCK_SIZE = 32, /* the block size of the integer formats, unless one is chosen */
    FP4_BLOCK_SIZE = 16,     /* the block size of ONNX Runtime's FP4 operator */
};

/* NULL if there is none. */
const Format *format_named(const char *name);
