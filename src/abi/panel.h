/* How the operators of librewrite_ops.so want their weights: the contract between the passes that
 * write them and the kernels that read them. docs/kernels.md spells it out. Models in users' hands
 * hold this layout, so another one needs another number.
 *
 * A quantized weight is an array [N / 64][K / 64] of panels, padded with zeros. A panel is four
 * strips of 16 outputs by 64 inputs, and a strip is its codes, then its scales [block][output],
 * then its zero points [block][output]. The codes are in the order of a matrix unit's first
 * operand: each of 32 lanes holds 16 pairs, so that one shift and one mask bring a pair into the
 * two halves of a register. */
#pragma once

#include "abi/format.h"

#include <stdint.h>

enum { WEIGHT_LAYOUT = 1, LARGEST_SIZE = 1 << 30 };
enum { PANEL = 64, STRIP = 16, STRIPS = PANEL / STRIP, LANES = 32, PAIRS = 16 };

/* A router's weight is [3][N][K] in bf16, with K padded so that rows start on 16 bytes. */
enum { TERMS = 3, TERM_ALIGNMENT = 8 };

/* A code is cut into a low and a high plane, each of a width that divides 16. A plane of width w
 * takes w words of each lane, stored [word][lane]. */
#define LOW_PLANE(bits) ((bits) == 8 ? 8 : (bits) >= 4 ? 4 : 2)
#define PLANE_WORD(width, pair) ((pair) / (16 / (width)))
#define PLANE_SHIFT(width, pair) ((pair) % (16 / (width)) * (width))

/* The first of a pair's two inputs. Its output within the strip is lane % 8 * 2 + pair % 2. */
#define PAIR_INPUT(lane, pair) ((pair) / 2 * 8 + (lane) / 8 * 2)

/* Offsets and size, in bytes. */
typedef struct StripLayout {
    int block, scales, zeros, size;
} StripLayout;

/* `float_size` is of an integer format's scales. The FP4 formats have E4M3, and mxfp8 E8M0. */
static inline StripLayout strip_layout(const Format *format, int block, int float_size)
{
    int count = PANEL / block * STRIP, scales = format->bits * LANES * 4;
    int zeros = scales + count * (format->kind == AFFINE ? float_size : 1);
    StripLayout layout = {.block = block,
                          .scales = scales,
                          .zeros = zeros,
                          .size = zeros + (format->kind == AFFINE ? count : 0)};
    return layout;
}

static inline int64_t divide_up(int64_t size, int64_t part)
{
    return (size + part - 1) / part;
}

static inline int64_t term_pitch(int64_t inputs)
{
    return divide_up(inputs, TERM_ALIGNMENT) * TERM_ALIGNMENT;
}
