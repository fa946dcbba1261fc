#include "weights/convert.h"

#include "abi/half.h"
#include "weights/simd.h"

#include <float.h>
#include <stdlib.h>

enum { CHUNK = 1024, SLAB_BYTES = 4 << 20 };

void widen(float *out, const void *in, Dtype dtype, size_t count)
{
    if (dtype == F32) {
        memcpy(out, in, count * sizeof *out);
        return;
    }
    const uint16_t *halves = in;
    size_t done = 0;
#if HAVE_SIMD
    if (dtype == F16 && has_simd()) {
        done = count - count % SIMD_LANES;
        simd_widen_f16(out, halves, done);
    }
#endif
    for (size_t i = done; i < count; i++)
        out[i] = dtype == F16 ? f16_to_float(halves[i]) : bf16_to_float(halves[i]);
}

void narrow(void *out, Dtype dtype, const float *in, size_t count)
{
    if (dtype == F32) {
        memcpy(out, in, count * sizeof *in);
        return;
    }
    uint16_t *halves = out;
    size_t done = 0;
#if HAVE_SIMD
    if (dtype == F16 && has_simd()) {
        done = count - count % SIMD_LANES;
        simd_narrow_f16(halves, in, done);
    }
#endif
    for (size_t i = done; i < count; i++)
        halves[i] = dtype == F16 ? f16_from_float(in[i]) : bf16_from_float(in[i]);
}

double largest_float(Dtype dtype)
{
    switch (dtype) {
    case F16: return 0x1.ffcp15;
    case BF16: return 0x1.fep127;
    case F32: return FLT_MAX;
    default: return DBL_MAX;
    }
}

/* The least magnitude that rounds to infinity: half a step beyond the largest value. */
static float overflow_threshold(Dtype dtype)
{
    switch (dtype) {
    case F16: return 0x1.ffep15F;
    case BF16: return 0x1.ffp127F;
    default: return INFINITY;
    }
}

static void saturate(float *numbers, size_t count, float limit)
{
    for (size_t i = 0; i < count; i++)
        if (fabsf(numbers[i]) > limit && isfinite(numbers[i]))
            numbers[i] = copysignf(limit, numbers[i]);
}

static bool convert_run(const Tensor *tensor, char *out, const char *in, size_t count, Error *err)
{
    Dtype from = tensor->convert.of->dtype, to = tensor->dtype;
    float threshold = overflow_threshold(to), numbers[CHUNK];
    for (size_t done = 0; done < count; done += CHUNK) {
        size_t size = MIN(CHUNK, count - done);
        widen(numbers, in + done * dtype_bits(from) / 8, from, size);
        if (isfinite(tensor->convert.limit))
            saturate(numbers, size, tensor->convert.limit);
        for (size_t i = 0; i < size; i++)
            if (fabsf(numbers[i]) >= threshold && isfinite(numbers[i]))
                return fail(err, "weight '%s' holds %g, which overflows %s; try --dtype-exclude",
                            tensor->convert.name, numbers[i], dtype_name(to));
        narrow(out + done * dtype_bits(to) / 8, to, numbers, size);
    }
    return true;
}

/* Where a box's row goes in memory. Rows run along the last axis. */
static size_t row_offset(const Box *box, size_t row)
{
    size_t offset = 0;
    for (int axis = box->rank - 2; axis >= 0; axis--) {
        offset += row % (size_t)box->extent[axis] * box->stride[axis];
        row /= (size_t)box->extent[axis];
    }
    return offset;
}

static bool convert_slab(const Tensor *tensor, const Box *box, char *out, Error *err)
{
    Box from = *box;
    from.item = tensor_box(tensor->convert.of).item;
    size_t size = box_make_dense(&from), length = (size_t)box->extent[box->rank - 1];
    char *in = reallocate(NULL, size, 1);
    bool ok = tensor_read(tensor->convert.of, &from, in, err);
    size_t row_size = length * from.item;
    for (size_t row = 0; ok && row * row_size < size; row++)
        ok = convert_run(tensor, out + row_offset(box, row), in + row * row_size, length, err);
    free(in);
    return ok;
}

/* Halves a box until its operand fits in little memory. */
static bool read_converted(const Tensor *tensor, const Box *box, char *out, Error *err)
{
    if (count_elements(box->rank, box->extent) * (int64_t)sizeof(float) <= SLAB_BYTES)
        return convert_slab(tensor, box, out, err);
    int axis = 0;
    for (int other = 1; other < box->rank; other++)
        if (box->extent[other] > box->extent[axis])
            axis = other;
    Box first = *box, second = *box;
    first.extent[axis] /= 2;
    second.start[axis] += first.extent[axis];
    second.extent[axis] -= first.extent[axis];
    return read_converted(tensor, &first, out, err) &&
           read_converted(tensor, &second, out + (size_t)first.extent[axis] * box->stride[axis],
                          err);
}

const Tensor *tensor_saturate(Arena *arena, const Tensor *tensor, Dtype dtype, const char *name,
                              float limit)
{
    Tensor *result =
        tensor_computed(arena, dtype, tensor->rank, tensor->dims, read_converted, NULL);
    result->recipe = RECIPE_CONVERT;
    result->convert.of = tensor;
    result->convert.name = name;
    result->convert.limit = limit;
    return result;
}

bool is_mask_fill(double x)
{
    const double far_below = -1e30;
    return isfinite(x) &&
           (x < far_below || x == -largest_float(F16) || x == -largest_float(F16) / 2);
}

const Tensor *tensor_convert(Arena *arena, const Tensor *tensor, Dtype dtype, const char *name)
{
    return tensor_saturate(arena, tensor, dtype, name, INFINITY);
}
