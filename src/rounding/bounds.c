#include "rounding/bounds.h"

#include "abi/panel.h"
#include "quant/weighted.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* In steps of the grid. Rounding to the nearest code is off by half a step at most, and by 0.29 on
 * average. Quantizers also clip a block's extremes, to gain a finer step for the rest. */
#define ELEMENT_BOUND 1.25
#define BLOCK_RMS_BOUND 0.62
enum { SHORTEST_BLOCK_FOR_RMS = 8, SMALLEST_BLOCK = 16 };

/* Two ways of computing an f32 table differ by this much of its largest element. */
#define F32_NOISE 1e-6
#define SMALLEST_F16 0x1p-24
#define SMALLEST_E4M3 0x1p-9
#define SMALLEST_SCALE 0x1p-90

/* A format's grid, relative to the largest magnitude in a block. */
typedef struct Steps {
    double widest;
    /* In such steps. The last is over a whole matrix, and with feedback over each row. */
    double element_bound, block_rms_bound, rms_bound;
    int64_t block;
} Steps;

static Steps steps_of(const Grid *grid, int64_t length)
{
    Steps steps = {.element_bound = ELEMENT_BOUND,
                   .block_rms_bound = BLOCK_RMS_BOUND,
                   .block = grid->block > 0 ? grid->block : length};
    switch (grid->code_dtype) {
    case F4E2M1:
        steps.widest = widest_step(NVFP4, grid->bits);
        steps.rms_bound = 0.3;
        /* mxfp4 is stored in blocks of 16 that repeat the scales of its blocks of 32. */
        steps.block = MAX(steps.block, DEFAULT_BLOCK_SIZE);
        break;
    case F8E4M3:
        steps.widest = widest_step(MXFP8, grid->bits);
        steps.rms_bound = 0.2;
        break;
    default:
        steps.widest = widest_step(AFFINE, grid->may_spare_a_bit ? grid->bits - 1 : grid->bits);
        steps.rms_bound = 0.4;
    }
    if (grid->has_feedback) {
        steps.element_bound = steps.block_rms_bound = MOST_CLIPPED_STEPS + MOST_FEEDBACK_STEPS;
        steps.rms_bound = MOST_RMS_STEPS;
    }
    return steps;
}

/* The step is never finer than the least scale that can be stored. */
static double finest_step(const Bounds *bounds)
{
    double finest = bounds->precision == F16 ? 2 * SMALLEST_F16 : SMALLEST_SCALE;
    bool has_small_scales = bounds->grid->code_dtype == F4E2M1;
    return finest + (has_small_scales ? 2 * SMALLEST_E4M3 * fabsf(bounds->grid->global_scale) : 0);
}

static float largest_magnitude(const float *x, int64_t count)
{
    float largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = fabsf(x[i]) > largest && isfinite(x[i]) ? fabsf(x[i]) : largest;
    return largest;
}

void add_sums(Sums *total, Sums more)
{
    total->count += more.count;
    total->xx += more.xx;
    total->xy += more.xy;
    total->errors += more.errors;
    total->allowed += more.allowed;
}

/* Whether every |y - x| is at most absolute + relative * |x|. Infinities and NaN must stay. */
static bool elements_are_near(const float *x, const float *y, int64_t count, double absolute,
                              double relative, Sums *sums)
{
    *sums = (Sums){.count = (double)count};
    for (int64_t i = 0; i < count; i++) {
        double source = x[i], error = y[i] - source;
        if (!isfinite(source)) {
            if (isnan(source) ? !isnan(y[i]) : y[i] != source)
                return false;
            continue;
        }
        if (!(fabs(error) <= absolute + relative * fabs(source)))
            return false;
        sums->xx += source * source;
        sums->xy += source * y[i];
        sums->errors += error * error;
    }
    return true;
}

static bool can_store(const Grid *grid, const Format *format)
{
    bool is_float = grid->code_dtype == F4E2M1 || grid->code_dtype == F8E4M3;
    return format->bits == grid->bits && (format->kind != AFFINE) == is_float;
}

/* On a source that has few different values, our quantizer may clip more than the bounds allow, in
 * order to meet those values exactly. Then the block must be just what it makes. */
static bool is_own_rounding(const Bounds *bounds, const float *source, const float *rounded,
                            int64_t count)
{
    const Format *format = NULL;
    EACH_FORMAT (each)
        if (each->kind == AFFINE && can_store(bounds->grid, each))
            format = each;
    Arena arena = {0};
    float *x = NEW(&arena, float, (size_t)count + LARGEST_BLOCK);
    memcpy(x, source, (size_t)count * sizeof *x);
    Sums sums;
    bool is_own = false;
    if (format && elements_are_near(source, rounded, count, DBL_MAX, 0, &sums)) {
        for (int64_t block = SMALLEST_BLOCK; block <= LARGEST_BLOCK; block *= 2) {
            Row row = row_new(&arena, (size_t)divide_up(count, block), (size_t)block);
            for (int is_symmetric = 0; is_symmetric < 2; is_symmetric++) {
                Encoding encoding = make_encoding(format, block, is_symmetric);
                double errors = sums.xx * quantize_row(encoding, bounds->precision, 1, x, row);
                is_own |= fabs(errors - sums.errors) <= 1e-3 * errors;
            }
        }
    }
    arena_free(&arena);
    return is_own;
}

bool row_is_rounded(const Bounds *bounds, const float *source, const float *rounded, int64_t length,
                    Sums *sums)
{
    double epsilon = dtype_epsilon(bounds->precision), slack = bounds->slack;
    if (!bounds->is_requantized) {
        /* A scale that is too small for f16 is off by as much for each step. */
        double least = bounds->precision == F16 ? ldexp(SMALLEST_F16, bounds->grid->bits) : 0;
        double noise = F32_NOISE * largest_magnitude(source, length);
        return elements_are_near(source, rounded, length, slack * (least + noise),
                                 slack * epsilon * (bounds->grid->bits ? 2 : 1), sums);
    }
    Steps steps = steps_of(bounds->grid, length);
    *sums = (Sums){0};
    for (int64_t first = 0; first < length; first += steps.block) {
        int64_t count = MIN(steps.block, length - first);
        double largest = MAX(bounds->largest, largest_magnitude(source + first, count));
        double step = slack * (largest * (steps.widest + epsilon) + finest_step(bounds));
        double squared_steps = (double)count * step * step;
        Sums block;
        bool is_near =
            elements_are_near(source + first, rounded + first, count, steps.element_bound * step, 0,
                              &block) &&
            (count < SHORTEST_BLOCK_FOR_RMS ||
             block.errors <= steps.block_rms_bound * steps.block_rms_bound * squared_steps);
        if (!is_near &&
            !(is_own_rounding(bounds, source + first, rounded + first, count) &&
              elements_are_near(source + first, rounded + first, count, DBL_MAX, 0, &block)))
            return false;
        block.allowed = steps.rms_bound * steps.rms_bound * squared_steps;
        add_sums(sums, block);
    }
    const double margin = 1.01;
    return !bounds->grid->has_feedback || sums->errors <= margin * sums->allowed;
}

/* The sum of squared errors that our own quantizer leaves in a format. */
static bool quantize_again(const Bounds *bounds, const Format *format, bool is_symmetric,
                           const Tensor *source, double *errors, Error *err)
{
    enum { SLAB_ELEMENTS = 1 << 20 };
    int64_t length = source->dims[1], block = format->block ? format->block : SMALLEST_BLOCK;
    while (!format->block && block < MIN(bounds->grid->block, LARGEST_BLOCK))
        block *= 2;
    Arena arena = {0};
    Row scratch = row_new(&arena, (size_t)divide_up(length, block), (size_t)block);
    size_t padded = scratch.blocks * scratch.block;
    int64_t height = MAX(SLAB_ELEMENTS / (int64_t)padded, 1);
    float *rows = NEW(&arena, float, (size_t)height *padded);
    Box slab = tensor_box(source);
    slab.stride[0] = padded * sizeof(float);
    bool ok = true;
    *errors = 0;
    for (slab.start[0] = 0; ok && slab.start[0] < source->dims[0]; slab.start[0] += height) {
        slab.extent[0] = MIN(height, source->dims[0] - slab.start[0]);
        ok = tensor_read(source, &slab, rows, err);
        for (const float *x = rows; ok && x < rows + (size_t)slab.extent[0] * padded; x += padded) {
            Sums sums;
            elements_are_near(x, x, length, 0, 0, &sums);
            *errors +=
                sums.xx * quantize_row(make_encoding(format, block, is_symmetric),
                                       bounds->precision, bounds->grid->global_scale, x, scratch);
        }
    }
    arena_free(&arena);
    return ok;
}

/* Rounding errors average out, so y follows x with a slope of 1, but for chance and for the little
 * that a fitted scale shrinks. */
static bool has_unit_slope(const Bounds *bounds, Sums sums)
{
    const double shrinking = 1.5, deviations = 6;
    /* Those grids are not ours, so quantize_again() cannot tell what bias they bring. */
    const double least = bounds->grid->may_spare_a_bit ? 0.01 : 0.002;
    double squared_error = sums.errors / sums.xx;
    double limit = shrinking * squared_error + deviations * sqrt(squared_error / sums.count) +
                   least + dtype_epsilon(bounds->precision);
    return fabs(sums.xy / sums.xx - 1) <= bounds->slack * limit;
}

bool check_sums(const Bounds *bounds, Sums sums, const Tensor *source, Arena *arena,
                const char **fault, Error *err)
{
    *fault = NULL;
    if (!bounds->is_requantized || sums.xx == 0 ||
        (sums.errors <= sums.allowed && has_unit_slope(bounds, sums)))
        return true;
    /* Errors do not average out where the source has few different values, or a few huge ones. */
    const double margin = 1.05;
    EACH_FORMAT (format) {
        double errors = 0, symmetric_errors = 0;
        if (can_store(bounds->grid, format) &&
            !(quantize_again(bounds, format, false, source, &errors, err) &&
              quantize_again(bounds, format, true, source, &symmetric_errors, err)))
            return false;
        if (sums.errors <= margin * MAX(errors, symmetric_errors))
            return true;
    }
    if (sums.errors > sums.allowed)
        *fault = arena_printf(arena, "it is off by %.3g%%, and rounding to %s explains %.3g%%",
                              100 * sqrt(sums.errors / sums.xx), bounds->grid->name,
                              100 * sqrt(sums.allowed / sums.xx));
    else
        *fault =
            arena_printf(arena, "its values are %.3f times those of its source", sums.xy / sums.xx);
    return true;
}
