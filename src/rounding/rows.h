/* Reads the rows of f32 matrices for a search: in order, one here and there, or just their heads.
 */
#pragma once

#include "weights/tensor.h"

/* Holds one slab of one matrix. A zeroed one holds none. */
typedef struct RowCache {
    const Tensor *matrix;
    int64_t first, count;
    float *slab;
} RowCache;

/* The row, until the next call; NULL on failure. A miss reads ahead only if `reads_on`. */
const float *cached_row(RowCache *cache, const Tensor *matrix, int64_t row, bool reads_on,
                        Error *err);
void row_cache_free(RowCache *cache);

/* A row's first elements, padded with zeros. They tell unrelated rows apart. */
enum { SKETCH_LENGTH = 32 };
typedef struct Sketch {
    float at[SKETCH_LENGTH];
} Sketch;

/* `sketches` must be zeroed. */
MUST_CHECK bool read_sketches(const Tensor *matrix, int64_t first, int64_t count, Sketch *sketches,
                              Error *err);
Sketch sketch_of(const float *row, int64_t length);
float sketch_distance(const Sketch *a, const Sketch *b);
