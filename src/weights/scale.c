#include "weights/scale.h"

#include "weights/convert.h"

typedef struct Scaled {
    const Tensor *of;
    const float *row_factors, *column_factors;
} Scaled;

static bool read_scaled(const Tensor *tensor, const Box *box, char *out, Error *err)
{
    const Scaled *scaled = tensor->context;
    if (!tensor_read(scaled->of, box, out, err))
        return false;
    int last = box->rank - 1;
    for (int64_t row = 0; row < (last ? box->extent[0] : 1); row++) {
        float *x = (float *)(void *)(out + (size_t)row * box->stride[0]);
        for (int64_t i = 0; scaled->column_factors && i < box->extent[last]; i++)
            x[i] *= scaled->column_factors[box->start[last] + i];
        for (int64_t i = 0; scaled->row_factors && i < box->extent[last]; i++)
            x[i] *= scaled->row_factors[box->start[0] + row];
    }
    return true;
}

const Tensor *tensor_scaled(Arena *arena, const Tensor *tensor, const float *row_factors,
                            const float *column_factors, const char *name)
{
    Scaled scaled = {.of = tensor->dtype == F32 ? tensor : tensor_convert(arena, tensor, F32, name),
                     .row_factors = row_factors,
                     .column_factors = column_factors};
    if (!row_factors && !column_factors)
        return scaled.of;
    return tensor_computed(arena, F32, tensor->rank, tensor->dims, read_scaled,
                           arena_copy(arena, &scaled, 1, sizeof scaled));
}
