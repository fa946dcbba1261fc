#include "rounding/rows.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A slab of a transposed matrix is read in runs as long as its number of rows. */
enum { SLAB_ELEMENTS = 4 << 20 };

static int64_t slab_height(const Tensor *matrix)
{
    return MAX(SLAB_ELEMENTS / matrix->dims[1], 1);
}

const float *cached_row(RowCache *cache, const Tensor *matrix, int64_t row, bool reads_on,
                        Error *err)
{
    if (cache->matrix != matrix || row < cache->first || row >= cache->first + cache->count) {
        Box box = tensor_box(matrix);
        box.start[0] = row;
        box.extent[0] = reads_on ? MIN(slab_height(matrix), matrix->dims[0] - row) : 1;
        cache->slab = reallocate(cache->slab, (size_t)box.extent[0], box.stride[0]);
        cache->matrix = NULL;
        if (!tensor_read(matrix, &box, cache->slab, err))
            return NULL;
        *cache =
            (RowCache){.matrix = matrix, .first = row, .count = box.extent[0], .slab = cache->slab};
    }
    return cache->slab + (row - cache->first) * matrix->dims[1];
}

void row_cache_free(RowCache *cache)
{
    free(cache->slab);
    *cache = (RowCache){0};
}

bool read_sketches(const Tensor *matrix, int64_t first, int64_t count, Sketch *sketches, Error *err)
{
    Box box = tensor_box(matrix);
    box.extent[1] = MIN(SKETCH_LENGTH, matrix->dims[1]);
    box.stride[0] = sizeof(Sketch);
    for (int64_t done = 0; done < count; done += box.extent[0]) {
        box.start[0] = first + done;
        box.extent[0] = MIN(slab_height(matrix), count - done);
        if (!tensor_read(matrix, &box, sketches + done, err))
            return false;
    }
    return true;
}

Sketch sketch_of(const float *row, int64_t length)
{
    Sketch sketch = {0};
    memcpy(sketch.at, row, (size_t)MIN(length, SKETCH_LENGTH) * sizeof *row);
    return sketch;
}

float sketch_distance(const Sketch *a, const Sketch *b)
{
    float sum = 0;
    for (int i = 0; i < SKETCH_LENGTH; i++)
        sum += (a->at[i] - b->at[i]) * (a->at[i] - b->at[i]);
    return isnan(sum) ? INFINITY : sum;
}
