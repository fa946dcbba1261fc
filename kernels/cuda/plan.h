/* Cuts a product into blocks of threads. A plan follows from the sizes and the chip alone, so a
 * product gives the same bits every time. */
#pragma once

#include "product.h"

enum {

    MOST_ROUTER_GROUPS = 2,
    MOST_SPLITS = 8, /* the largest cluster that every Hopper card runs */
    FEWEST_STAGES = 2,
    MOST_STAGES = 8,
    BARRIER_BYTES = MOST_STAGES * 16,
    ROW_BYTES = PANEL * 2, /* of 16-bit operands in shared memory */
    SWIZZLE_BYTES = 8 * ROW_BYTES,
    SUMS_PADDING = 4,
};

/* A group is four warps that compute; one more warp loads. Registers limit how many there are. */
#define THREADS_FOR(groups) (128 * (groups) + 32)
#define MOST_GROUPS(rows) ((rows) > 64 ? 3 : 4)

typedef struct Chip {
    int multiprocessors;
    int shared_bytes; /* that one block may have */
    bool is_hopper;   /* and the code for it was built */
} Chip;

/* A block makes a tile of y from a slice of K. It streams that through a ring of stages in shared
 * memory, each `depth` panels long. */
typedef struct Plan {
    int rows, outputs; /* of a tile */
    int splits, stages, depth;
    bool overlaps; /* with the kernel before it, on Hopper */
} Plan;

/* What follows from a plan. */
typedef struct Footprint {
    int64_t row_tiles, output_tiles;
    int threads, x_bytes, stage_bytes, shared_bytes;
    int64_t x_scratch, parts_scratch; /* bytes of device memory */
} Footprint;

Plan plan_product(const Product *product, Chip chip);
Footprint footprint_of(const Product *product, Plan plan, Chip chip);
