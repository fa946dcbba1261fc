#include "weights/sample.h"

#include "weights/rearrange.h"
#include "weights/scale.h"

const Tensor *sample_rows(Arena *arena, const Tensor *matrix, int64_t most)
{
    /* Few, since each run of a transposed matrix takes a read for every column. */
    enum { RUNS = 4 };
    int64_t rows = matrix->dims[0];
    Tensors runs = {0};
    for (int64_t i = 0; rows > most && i < RUNS; i++)
        PUSH(arena, &runs, tensor_rows(arena, matrix, i * (rows / RUNS), most / RUNS));
    return tensor_scaled(arena, runs.count ? tensor_concat(arena, runs, 0) : matrix, NULL, NULL,
                         "");
}

bool add_column_squares(const Tensor *matrix, double *sums, Error *err)
{
    enum { MOST_ROWS = 1024 };
    Arena arena = {0};
    const Tensor *sample = sample_rows(&arena, matrix, MOST_ROWS);
    int64_t rows = sample->dims[0], columns = sample->dims[1];
    float *x = NEW(&arena, float, (size_t)(rows * columns));
    double share = (double)matrix->dims[0] / (double)rows;
    bool ok = tensor_load(sample, x, err);
    for (int64_t row = 0; ok && row < rows; row++, x += columns)
        for (int64_t i = 0; i < columns; i++)
            sums[i] += share * x[i] * x[i];
    arena_free(&arena);
    return ok;
}
