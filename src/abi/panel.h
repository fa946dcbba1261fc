/* The weight layouts of the operators in librewrite_ops: the contract between the passes that
 * write them and the kernels that read them. docs/kernels.md spells it out. Users' models hold this
 * layout, so a different one needs a new WEIGHT_LAYOUT.
 *
 * QuantizedMatMul's weight [N, K], of N outputs and K inputs, is padded with zeros and tiled:
 *
 *   weight   [N / 64][K / 64] panels
 *   panel    64 outputs by 64 inputs, as four strips
 *   strip    16 outputs by 64 inputs, which is one warp's share: its codes (the quantized values),
 *            then its scales [block][output], then its zero points [block][output]
 *
 * The codes follow the A fragment of a tensor core's mma. Each of 32 lanes holds 16 pairs of codes
 * that are neighbours along K. The two lie 16 bits apart in a 32-bit word, so that one shift and
 * one mask bring a pair into the two halves of a register. */
#pragma once

#include "abi/format.h"

#include <stdint.h>

enum {
    WEIGHT_LAYOUT = 1,      /* the operators' `layout` attribute */
    LARGEST_SIZE = 1 << 30, /* of M, N and K */
};

enum {
    PANEL = 64, /* outputs of a panel, and also its inputs */
    STRIP = 16, /* outputs of a strip */
    STRIPS = PANEL / STRIP,
    LANES = 32,
    LANES_PER_INPUT = 8, /* consecutive lanes that hold the same inputs, for different outputs */
    PAIRS = 16,          /* of each lane */
    WORD_BYTES = 4,
    WORD_STRIDE = LANES * WORD_BYTES, /* bytes from one word of a lane to its next */
};

/* RouterMatMul's f32 weight is stored as three bf16 terms that add up to it: [TERMS][N][K], with K
 * padded to a multiple of TERM_ALIGNMENT so that rows start on 16 bytes. */
enum { ROUTER_TERMS = 3, TERM_ALIGNMENT = 8 };

/* A code is cut into a low and a high bit plane, each of a width that divides 16:
 * 3 = 2 + 1, 4 = 4 + 0, 5 = 4 + 1, 6 = 4 + 2 and 8 = 8 + 0. This is the width of the low one. */
#define LOW_PLANE_BITS(bits) ((bits) == 8 ? 8 : (bits) >= 4 ? 4 : 2)

/* A plane of width w takes w words of each lane, stored [word][lane]. These give the word that
 * holds a pair, and the bit at which its first code starts. */
#define PLANE_WORD(width, pair) ((pair) / (16 / (width)))
#define PLANE_SHIFT(width, pair) ((pair) % (16 / (width)) * (width))

/* The first of a pair's two inputs. Its output within the strip is lane % 8 * 2 + pair % 2. */
#define PAIR_INPUT(lane, pair) ((pair) / 2 * 8 + (lane) / LANES_PER_INPUT * 2)

typedef struct StripLayout {
    int block;         /* the block size: this many inputs share a scale */
    int scales, zeros; /* where the scales and the zero points start, in bytes */
    int size;          /* of the strip, in bytes */
} StripLayout;

/* `float_size` is the bytes of an integer format's scale. The other formats have no zero points,
 * and scales of one byte: E4M3 for the FP4 formats, and E8M0 for mxfp8. */
static inline StripLayout strip_layout(const Format *format, int block, int float_size)
{
    int scale_count = PANEL / block * STRIP;
    int scales = format->bits * WORD_STRIDE;
    int zeros = scales + scale_count * (format->kind == AFFINE ? float_size : 1);
    StripLayout layout = {.block = block,
                          .scales = scales,
                          .zeros = zeros,
                          .size = zeros + (format->kind == AFFINE ? scale_count : 0)};
    return layout;
}

static inline int64_t divide_up(int64_t size, int64_t part)
{
    return (size + part - 1) / part;
}

/* The padded K of a router's terms, in elements. */
static inline int64_t term_pitch(int64_t inputs)
{
    return divide_up(inputs, TERM_ALIGNMENT) * TERM_ALIGNMENT;
}
