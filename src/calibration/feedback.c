#include "calibration/feedback.h"

#include "abi/panel.h"
#include "os/thread.h"
#include "quant/weighted.h"

#include <errno.h>
#include <math.h>
#include <string.h>

/* A slab of rows is rounded together. Its errors are passed on by one product for each run of
 * places, and by a loop within the run. Neither depends on the number of threads. */
enum { SLAB = 128, RUN = 32 };

typedef struct Rounding {
    const Quantized *quantized;
    const Factor *factor;
    const Blas *blas;
    const float *costs; /* by input, padded with zeros to whole blocks */
    const Spool *spool;
    Mutex *lock;
    int64_t next_row;
    bool has_failed;
    Error *err;
} Rounding;

typedef struct Slab {
    int64_t rows;
    size_t length;   /* of a row, in whole blocks */
    float *weights;  /* [SLAB, length] */
    float *steps;    /* [SLAB, blocks]: see widest_step() */
    char *stored;    /* SLAB stored rows */
    double *errors;  /* [places, SLAB]: weight less rounded weight */
    double *pending; /* [RUN, SLAB]: the errors so far, times the factor's columns */
} Slab;

static Row row_at(const Quantized *quantized, const Slab *slab, int64_t row)
{
    return stored_row(quantized, slab->stored + (size_t)row * stored_row_size(quantized));
}

static bool choose_scales(const Rounding *rounding, Slab *slab, Error *err)
{
    const Quantized *quantized = rounding->quantized;
    for (int64_t row = 0; row < slab->rows; row++)
        if (!choose_weighted_grids(quantized, slab->weights + (size_t)row * slab->length,
                                   rounding->costs, row_at(quantized, slab, row),
                                   slab->steps + row * quantized->blocks))
            return fail_to_quantize(quantized, err);
    return true;
}

static void round_place(const Rounding *rounding, Slab *slab, const Row *rows, int64_t place,
                        const double *pending)
{
    const Quantized *quantized = rounding->quantized;
    const Factor *factor = rounding->factor;
    size_t input = (size_t)factor->order[place], block = input / rows->block;
    double inverse = 1 / factor->lower[place * factor->size + place];
    for (int64_t row = 0; row < slab->rows; row++) {
        double weight = slab->weights[(size_t)row * slab->length + input];
        double reach = MOST_FEEDBACK_STEPS * slab->steps[(size_t)row * rows->blocks + block];
        double target = weight + MIN(MAX(pending[row] * inverse, -reach), reach);
        slab->errors[place * SLAB + row] =
            weight - round_element(quantized->encoding.format, &rows[row], block, input, target);
    }
}

static void add_multiple(double *restrict sums, const double *restrict x, double factor)
{
    for (int i = 0; i < SLAB; i++)
        sums[i] += factor * x[i];
}

static void sweep(const Rounding *rounding, Slab *slab)
{
    const Factor *factor = rounding->factor;
    int64_t size = factor->size;
    Row rows[SLAB];
    for (int64_t row = 0; row < SLAB; row++)
        rows[row] = row_at(rounding->quantized, slab, row);
    memset(slab->pending, 0, (size_t)RUN * SLAB * sizeof *slab->pending);
    for (int64_t end = size; end > 0; end -= RUN) {
        int64_t first = MAX(end - RUN, 0);
        if (end < size)
            multiply_transposed(
                rounding->blas,
                (Submatrix){.first = factor->lower + end * size + first,
                            .columns = end - first,
                            .stride = size},
                (Submatrix){.first = slab->errors + end * SLAB, .columns = SLAB, .stride = SLAB},
                size - end, slab->pending);
        for (int64_t place = end - 1; place >= first; place--) {
            round_place(rounding, slab, rows, place, slab->pending + (place - first) * SLAB);
            for (int64_t later = first; later < place; later++)
                add_multiple(slab->pending + (later - first) * SLAB, slab->errors + place * SLAB,
                             factor->lower[place * size + later]);
        }
    }
}

/* Notes the row's error. One that feedback has taken too far from its source is rounded plainly. */
static void finish_row(const Rounding *rounding, const Slab *slab, int64_t row)
{
    const Quantized *quantized = rounding->quantized;
    const float *weights = slab->weights + (size_t)row * slab->length;
    Row stored = row_at(quantized, slab, row);
    double errors = 0, squares = 0, steps = 0;
    for (int64_t i = 0; i < rounding->factor->size; i++) {
        double step = slab->steps[(size_t)row * stored.blocks + (size_t)i / stored.block];
        errors += slab->errors[i * SLAB + row] * slab->errors[i * SLAB + row];
        squares += (double)weights[i] * weights[i];
        steps += step * step;
    }
    double error = squares > 0 ? errors / squares : 0;
    if (errors > MOST_RMS_STEPS * MOST_RMS_STEPS * steps)
        error = quantize_row(quantized->encoding, quantized->dtype, quantized->global_scale,
                             weights, stored);
    *stored_row_error(stored) = (float)error;
}

static bool round_slab(const Rounding *rounding, Slab *slab, int64_t first, Error *err)
{
    const Quantized *quantized = rounding->quantized;
    Box box = tensor_box(quantized->weight);
    slab->rows = MIN(SLAB, box.extent[0] - first);
    box.start[0] = first;
    box.extent[0] = slab->rows;
    box.stride[0] = slab->length * sizeof(float);
    if (!tensor_read(quantized->weight, &box, slab->weights, err) ||
        !choose_scales(rounding, slab, err))
        return false;
    sweep(rounding, slab);
    for (int64_t row = 0; row < slab->rows; row++)
        finish_row(rounding, slab, row);
    const Spool *spool = rounding->spool;
    size_t row_size = stored_row_size(quantized);
    return os_write(spool->file.fd, slab->stored, (size_t)slab->rows * row_size,
                    spool->end + (uint64_t)first * row_size) ||
           fail(err, "%s: %s", spool->file.path, strerror(errno));
}

/* Accounts for the last slab, and gives the first row of the next; or -1. */
static int64_t next_slab(Rounding *rounding, const Error *failure)
{
    mutex_lock(rounding->lock);
    if (failure && !rounding->has_failed) {
        rounding->has_failed = true;
        *rounding->err = *failure;
    }
    int64_t first = rounding->next_row;
    rounding->next_row += SLAB;
    bool is_done = rounding->has_failed || first >= rounding->quantized->weight->dims[0];
    mutex_unlock(rounding->lock);
    return is_done ? -1 : first;
}

static void work(void *context)
{
    Rounding *rounding = context;
    const Quantized *quantized = rounding->quantized;
    size_t blocks = (size_t)quantized->blocks, length = blocks * (size_t)quantized->encoding.block;
    Arena arena = {0};
    Slab slab = {.length = length,
                 .weights = NEW(&arena, float, SLAB *length),
                 .steps = NEW(&arena, float, SLAB *blocks),
                 .stored = NEW(&arena, char, SLAB *stored_row_size(quantized)),
                 .errors = NEW(&arena, double, SLAB *length),
                 .pending = NEW(&arena, double, (size_t)RUN *SLAB)};
    Error err;
    for (int64_t first = next_slab(rounding, NULL); first >= 0;)
        first = next_slab(rounding, round_slab(rounding, &slab, first, &err) ? NULL : &err);
    arena_free(&arena);
}

/* Relative to the largest, so that they fit in f32. */
static const float *costs_by_input(const Quantized *quantized, const Factor *factor, Arena *arena)
{
    float *costs = NEW(arena, float, (size_t)(quantized->blocks * quantized->encoding.block));
    double largest = 0;
    for (int64_t place = 0; place < factor->size; place++)
        largest = fmax(largest, cost_at(factor, place));
    for (int64_t place = 0; place < factor->size; place++)
        costs[factor->order[place]] = (float)(cost_at(factor, place) / largest);
    return costs;
}

bool round_with_feedback(Quantized *quantized, const Factor *factor, const Blas *blas, int threads,
                         Spool *spool, Arena *arena, Error *err)
{
    Arena scratch = {0};
    Rounding rounding = {.quantized = quantized,
                         .factor = factor,
                         .blas = blas,
                         .costs = costs_by_input(quantized, factor, &scratch),
                         .spool = spool,
                         .lock = mutex_new(),
                         .err = err};
    const int64_t dims[] = {quantized->weight->dims[0], (int64_t)stored_row_size(quantized)};
    blas_use_threads(blas, 1);
    os_run_on_threads((size_t)MIN(threads, divide_up(dims[0], SLAB)), work, &rounding);
    blas_use_threads(blas, threads);
    mutex_free(rounding.lock);
    arena_free(&scratch);
    quantized->rounded = tensor_in_file(arena, U8, 2, dims, &spool->file, spool->end);
    spool->end += quantized->rounded->size;
    return !rounding.has_failed;
}
