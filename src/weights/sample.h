/* What a few rows tell of a float matrix. */
#pragma once

#include "weights/tensor.h"

/* A recipe, in f32, for at most `most` rows in runs that are spread over the matrix. */
const Tensor *sample_rows(Arena *arena, const Tensor *matrix, int64_t most);

/* Adds an estimate of each column's sum of squares. */
MUST_CHECK bool add_column_squares(const Tensor *matrix, double *sums, Error *err);
