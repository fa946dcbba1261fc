/* The formats of quantized weights. */
#pragma once

typedef enum FormatKind { AFFINE, MXFP4, NVFP4, MXFP8 } FormatKind;

typedef struct Format {
    const char *name;
    FormatKind kind;
    int bits;
    int block; /* 0 if it can be chosen */
} Format;

extern const Format formats[8];
enum { DEFAULT_BLOCK = 32, FP4_BLOCK = 16 /* of the runtime's FP4 operator */ };

/* NULL if there is none. */
const Format *format_named(const char *name);
