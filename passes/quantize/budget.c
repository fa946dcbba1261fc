/* --max-size: starts every weight at its smallest encoding, and spends the spare bytes wherever
 * they take the most off the expected loss. */
#include "passes/quantize/quantizer.h"

#include "abi/panel.h"
#include "model/lookup.h"
#include "model/projection.h"
#include "model/router.h"
#include "weights/sample.h"

#include <math.h>
#include <stdlib.h>

typedef struct Choice {
    Encoding encoding;
    int64_t bytes;
    double error; /* squared, and relative */
} Choice;

typedef struct Item {
    Matrix weight;
    Matrix table; /* the same, if it is looked up; else zero */
    bool is_multiplied;
    double sensitivity;
    VEC(Choice) choices;
    const Choice *chosen;
} Item;
typedef VEC(Item) Items;

/* ---- The weights ---- */

static double sensitivity_of(const Rewriter *rw, const Value *source)
{
    const WeightStatistics *statistics = statistics_for(rw, source);
    return statistics ? statistics->sensitivity : 0;
}

static Items find_matmul_weights(Rewriter *rw)
{
    Items items = {0};
    bool *is_listed = NEW(rw->arena, bool, rw->model->value_count);
    EACH_GRAPH (graph, rw->model) {
        EACH_NODE (node, graph) {
            WeightView view = view_weight(node);
            Matrix weight;
            if (!read_linear_weight(&view, &weight) || is_listed[weight.source->id] ||
                weight.source->slice ||
                chooses_experts(find_bias(&view).result, rw->arena, &(Nodes){0}))
                continue;
            is_listed[weight.source->id] = true;
            PUSH(rw->arena, &items,
                 (Item){.weight = weight,
                        .is_multiplied = true,
                        .sensitivity = sensitivity_of(rw, weight.source)});
        }
    }
    return items;
}

static bool add_table(Rewriter *rw, const Matrix *table, Items *items)
{
    EACH (item, *items) {
        bool is_tied;
        if (!check_tied(table, &item->weight, &rw->settings->workers, &is_tied, rw->err))
            return false;
        if (!is_tied)
            continue;
        if (!item->table.source && table->source != item->weight.source)
            item->sensitivity += sensitivity_of(rw, table->source);
        item->table = *table;
        return true;
    }
    PUSH(rw->arena, items,
         (Item){
             .weight = *table, .table = *table, .sensitivity = sensitivity_of(rw, table->source)});
    return true;
}

static bool find_items(Rewriter *rw, Items *items)
{
    *items = find_matmul_weights(rw);
    WeightRoles roles = find_weight_roles(rw->model, rw->arena);
    FloatTables tables = find_float_tables(rw->model, rw->arena);
    EACH (table, tables)
        if (roles.is_embedding[table->lookup.table.node->id] &&
            !add_table(rw, &table->matrix, items))
            return false;
    return true;
}

/* ---- Their choices ---- */

static Dtype dtype_of(const Settings *settings, const Item *item, const Format *format)
{
    Dtype dtype = settings->dtype ? settings->dtype : item->weight.tensor->dtype;
    return item->is_multiplied ? matmul_dtype(settings, format, dtype) : dtype;
}

static int64_t bytes_of(const Rewriter *rw, const Item *item, Encoding encoding)
{
    const int64_t *dims = item->weight.tensor->dims;
    int64_t blocks = divide_up(dims[1], encoding.block);
    Dtype dtype = dtype_of(rw->settings, item, encoding.format);
    int64_t bits = blocks * encoding.block * encoding.format->bits;
    int64_t scale_bits = dtype_bits(scale_dtype_for(encoding.format, dtype));
    bits += blocks * (encoding.format->kind == AFFINE ? scale_bits : 8);
    if (has_zero_points(encoding))
        bits += blocks * encoding.format->bits;
    /* A table that cannot be looked up so stays in float as well; and see needs_offsets(). */
    bool needs_runtime_lookup =
        item->table.source &&
        !(item->is_multiplied && result_uses(rw->settings, CAN_SPLIT_K, dtype));
    if (needs_runtime_lookup && obstacle_to_lookup(rw, &item->table, encoding, dtype))
        bits += dims[1] * dtype_bits(dtype);
    else if (needs_runtime_lookup && needs_offsets(encoding, blocks))
        bits += blocks * scale_bits;
    return dims[0] * divide_up(bits, 8);
}

static bool may_take(const Rewriter *rw, const Item *item, Encoding encoding)
{
    const Settings *settings = rw->settings;
    const Format *format = encoding.format, *least = settings->encoding.format;
    Dtype dtype = dtype_of(settings, item, format);
    if (!item->is_multiplied && obstacle_to_lookup(rw, &item->table, encoding, dtype))
        return false;
    if (encodings_equal(encoding, settings->encoding))
        return true;
    bool has_own_kernels = result_uses(settings, CAN_SPLIT_K, dtype);
    int64_t k = item->weight.tensor->dims[1];
    if (format->kind != AFFINE || least->kind != AFFINE)
        return format->kind == MXFP8 && least->kind != AFFINE &&
               (has_own_kernels || target_can(&settings->target, CAN_MATMUL_FP8, dtype));
    bool fits_block = encoding.block == settings->encoding.block ||
                      (!settings->is_block_size_given && k % encoding.block == 0 &&
                       (!has_own_kernels || encoding.block <= PANEL));
    return format->bits >= least->bits && fits_block &&
           (has_own_kernels || runs_format(&settings->target, format, dtype));
}

/* The mean over some rows, of which `rows` has `count`. */
static double error_in(Encoding encoding, const float *rows, int64_t count, int64_t length)
{
    Arena arena = {0};
    Row scratch =
        row_new(&arena, (size_t)divide_up(length, encoding.block), (size_t)encoding.block);
    float *x = NEW(&arena, float, scratch.blocks *scratch.block), largest = 0;
    for (int64_t i = 0; i < count * length; i++)
        largest = fmaxf(largest, fabsf(rows[i]));
    double sum = 0;
    for (int64_t row = 0; row < count; row++) {
        memcpy(x, rows + row * length, (size_t)length * sizeof *x);
        sum +=
            quantize_row(encoding, F32, choose_global_scale(encoding.format, largest), x, scratch);
    }
    arena_free(&arena);
    return sum / (double)count;
}

static bool list_choices(Rewriter *rw, Item *item)
{
    enum { SAMPLED_ROWS = 32 };
    const Encoding usual = rw->settings->encoding;
    const int64_t blocks[] = {usual.block, 64, 128};
    const Tensor *sample = sample_rows(rw->arena, item->weight.tensor, SAMPLED_ROWS);
    float *rows = reallocate(NULL, sample->size, 1);
    bool ok = tensor_load(sample, rows, rw->err);
    EACH_FORMAT (format) {
        for (size_t i = 0; ok && i < (format->block ? 1 : COUNT(blocks)); i++) {
            Encoding encoding = make_encoding(format, blocks[i], usual.is_symmetric);
            if (may_take(rw, item, encoding))
                PUSH(rw->arena, &item->choices,
                     (Choice){.encoding = encoding,
                              .bytes = bytes_of(rw, item, encoding),
                              .error = error_in(encoding, rows, sample->dims[0], sample->dims[1])});
        }
    }
    free(rows);
    EACH (choice, item->choices)
        if (!item->chosen || choice->bytes < item->chosen->bytes)
            item->chosen = choice;
    return ok;
}

/* ---- Spending ---- */

/* Takes the step that gains the most for each byte, among those that fit. False if none does. */
static bool take_best_step(Items items, uint64_t *spare)
{
    Item *best_item = NULL;
    const Choice *best = NULL;
    double best_rate = 0;
    EACH (item, items) {
        EACH (choice, item->choices) {
            int64_t cost = choice->bytes - item->chosen->bytes;
            double rate = item->sensitivity * (item->chosen->error - choice->error) / (double)cost;
            if (cost > 0 && (uint64_t)cost <= *spare && rate > best_rate) {
                best_item = item;
                best = choice;
                best_rate = rate;
            }
        }
    }
    if (!best)
        return false;
    *spare -= (uint64_t)(best->bytes - best_item->chosen->bytes);
    best_item->chosen = best;
    return true;
}

/* A weight that calibration does not reach counts as an average one. */
static void assume_sensitivities(Rewriter *rw, Items items)
{
    double sum = 0, measured = 0;
    EACH (item, items) {
        bool is_measured = statistics_for(rw, item->weight.source) != NULL;
        sum += is_measured ? item->sensitivity : 0;
        measured += is_measured;
    }
    EACH (item, items) {
        if (!rw->settings->calibration->statistics || statistics_for(rw, item->weight.source))
            continue;
        item->sensitivity = sum > 0 ? sum / measured : 1;
        warn_user(rw, "--max-size guesses the sensitivity of weights that calibration does not "
                      "reach, as in a branch or a loop");
    }
}

bool fit_to_size(Rewriter *rw)
{
    Items items;
    if (!find_items(rw, &items))
        return false;
    assume_sensitivities(rw, items);
    EACH (item, items) {
        bool is_pinned = assignment_for(rw, item->weight.source) ||
                         (item->table.source && assignment_for(rw, item->table.source));
        if (!is_pinned && !list_choices(rw, item))
            return false;
    }
    uint64_t spare = rw->settings->calibration->spare_bytes;
    while (take_best_step(items, &spare))
        continue;
    EACH (item, items)
        if (item->chosen)
            assign_encoding(rw->exclusions, item->weight.source, item->chosen->encoding,
                            "--max-size");
    return true;
}
