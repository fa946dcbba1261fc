/* The inner loops of integer quantization. A grid is the values scale * (code - zero), for codes up
 * to `top`. Counts are multiples of 16. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { LARGEST_BLOCK = 256 };

typedef struct Grid {
    float scale, zero, top;
} Grid;

/* The grids that are tried span a block's range with this many steps more, or fewer. More steps
 * clip the extremes. */
enum { GRIDS = 8 };
#define EXTRA_STEPS 0, -0.6F, -0.3F, 0.25F, 0.5F, 0.8F, 1.1F, 1.5F

/* Adding this rounds a small float to a whole number. */
#define ROUNDER 0x1.8p23F

/* Rounds the block to each of those grids, fits the scale to the codes by least squares, and keeps
 * the best. An element's error counts |x| + rms(x) times: large weights matter more to a model, and
 * plain least squares clips them. Takes `top`, and in `scale` the smallest allowed. Returns the
 * block's sum of squares; if that is not finite, the grid means nothing. */
float choose_grid(const float *x, size_t count, Grid *grid);

/* Writes the nearest codes, one to a byte. Returns the sum of squared errors. */
float round_to_grid(const float *x, size_t count, Grid grid, uint8_t *codes);

/* Two codes to a byte, the first in the low half. */
void pack_nibbles(uint8_t *out, const uint8_t *codes, size_t bytes);
