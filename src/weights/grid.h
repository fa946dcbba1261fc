/* The inner loops of integer quantization. A grid is the values scale * (code - zero). Counts are
 * multiples of 8. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { GRIDS = 8 };

/* Grids to try on one block, all at once. With q = code - zero for each x, the sums tell the best
 * scale for those codes, and what it leaves of the error. */
typedef struct Grids {
    float inverse[GRIDS];                /* of the scale */
    float lowest[GRIDS], highest[GRIDS]; /* of q */
    float xq[GRIDS], qq[GRIDS];          /* filled in */
} Grids;

/* The range of a block and 0. Returns the sum of its squares, which is not finite if it is not. */
float block_range(const float *x, size_t count, float *low, float *high);
void try_grids(const float *x, size_t count, Grids *grids);
/* Writes the nearest codes up to `top`, one to a byte. Returns the sum of squared errors. */
float round_to_grid(const float *x, size_t count, float scale, float zero, float top,
                    uint8_t *codes);
