/* The inner loops of integer quantization. A grid is the values scale * (code - zero), for codes up
 * to `top`. */
#pragma once

#include "weights/simd.h"

#include <stdbool.h>

enum { LARGEST_BLOCK = 256, MOST_BLOCKS = 32 };

/* A few blocks and their grids. Each loop runs over all of them, so that the long chains of
 * dependent steps in one block overlap with those in the next. */
typedef struct Blocks {
    const float *x;
    size_t count, size; /* of the blocks; a size is a multiple of 16 */
    float top;
    /* Every zero is then (top + 1) / 2. There is one more code below it than above, so a scale
     * takes the sign that puts the block's extreme there. */
    bool is_symmetric;
    float scales[MOST_BLOCKS], zeros[MOST_BLOCKS];
} Blocks;

/* The grids that are tried span a block's range with this many steps more, or fewer. More steps
 * clip the extremes. */
enum { GRIDS = 8 };
#define EXTRA_STEPS 0, -0.6F, -0.3F, 0.25F, 0.5F, 0.8F, 1.1F, 1.5F

/* Adding this rounds a small float to a whole number. */
#define ROUNDER 0x1.8p23F

/* Rounds each block to each of those grids, fits the scale to the codes by least squares, and keeps
 * the best. An element's error counts |x| + rms(x) times: large weights matter more to a model, and
 * plain least squares clips them. Returns the sum of squares; if that is not finite, the grids mean
 * nothing. */
double choose_grids(Blocks *blocks, float smallest_scale);

/* Writes the nearest codes, one to a byte. Returns the sum of squared errors. */
float round_to_grids(const Blocks *blocks, uint8_t *codes);

/* A scale that keeps its sign, and is no nearer to 0 than `smallest`. */
static inline float at_least(float scale, float smallest)
{
    if (scale < 0)
        return scale < -smallest ? scale : -smallest;
    return scale > smallest ? scale : smallest;
}

/* Their twins in grid_simd.c, which those two call where they can. */
double simd_choose_grids(Blocks *blocks, float smallest_scale);
float simd_round_to_grids(const Blocks *blocks, uint8_t *codes);
