/* Tensors that one computation makes together, row by row, such as codes and their scales. Each can
 * be read by itself, but the writer makes all of them in one go. */
#pragma once

#include "weights/tensor.h"

enum { FAMILY_SIZE = 4 };

typedef struct Family {
    /* Fills `count` whole rows of every member. `is_final` when they go into the output. */
    bool (*make_rows)(const struct Family *family, int64_t first, int64_t count,
                      char *const out[FAMILY_SIZE], bool is_final, Error *err);
    const Tensor *members[FAMILY_SIZE];
    int count;
} Family;

/* All members have the same first dimension. */
void family_add(Arena *arena, Family *family, Dtype dtype, int rank, const int64_t *dims);

/* Rows of every member, in one block at rows[0], which the caller frees whatever the outcome. */
MUST_CHECK bool family_rows(const Family *family, int64_t first, int64_t count, bool is_final,
                            char *rows[FAMILY_SIZE], Error *err);
