/* split-k: ONNX Runtime's quantized MatMuls become our own QuantizedMatMul, with the same codes,
 * scales and zero points repacked as panels. See abi/panel.h. */
#include "passes/passes.h"

#include "engine/build.h"
#include "model/lookup.h"
#include "model/projection.h"
#include "quant/quantize.h"
#include "quant/repack.h"

#include <math.h>

enum { FEWEST_BITS = 2, MOST_BITS = 8, FEWEST_PANEL_BITS = 3 };

/* A weight that has become panels. */
typedef struct Repacked {
    WeightView view; /* of the MatMul that it was taken from, which is gone */
    Packed weight;
    Value *panels;
} Repacked;

typedef struct SplitK {
    Rewriter *rw;
    Map panels; /* the initializers made so far, by PanelsKey */
    VEC(Repacked) repacked;
} SplitK;

/* MatMuls that agree in all this share their panels. */
typedef struct PanelsKey {
    int64_t codes_id, scales_id, zero_points_id;
    int64_t n, k, block_size, bits;
} PanelsKey;

static bool read_parts(Rewriter *rw, const WeightView *view, Packed *weight)
{
    const Value *operands[PACKED_PARTS] = {
        [CODES] = view->data, [SCALES] = view->scales, [ZERO_POINTS] = view->zero_points};
    for (int part = 0; part < PACKED_PARTS; part++) {
        weight->parts[part] = weight_of(operands[part]);
        if (operands[part] && !weight->parts[part])
            return decline(rw, "'%s' is computed, or the caller may override it",
                           operands[part]->name);
    }
    return true;
}

static bool takes_block_size(int64_t size)
{
    return size >= STRIP && size <= LARGEST_SIZE && (size & (size - 1)) == 0;
}

static bool read_integer_format(Rewriter *rw, const WeightView *view, Packed *weight)
{
    if (view->group_index)
        return decline(rw, "its inputs are assigned to blocks by g_idx");
    if (weight->parts[ZERO_POINTS] && weight->parts[ZERO_POINTS]->dtype != U8)
        return decline(rw, "its zero points are floats, which need not be whole numbers");
    if (view->is_prepacked)
        return decline(rw, "its weight is prepacked for another kernel");
    if (view->bits >= FEWEST_BITS && view->bits <= MOST_BITS)
        weight->format =
            format_named(arena_printf(rw->arena, "int%d", MAX(weight->bits, FEWEST_PANEL_BITS)));
    if (!weight->format || !takes_block_size(view->block_size))
        return decline(rw, "the kernels do not support the weight's bit width or block size");
    weight->dtype = weight->parts[SCALES]->dtype;
    return true;
}

/* Neither the FP4 nor the FP8 operator says whether its scales are powers of two, as those of the
 * MX formats are. That is known only of codes that are a recipe of --quantize. */
static bool read_float_format(Rewriter *rw, const WeightView *view, Packed *weight)
{
    const Quantized *recipe = quantization_of(weight->parts[CODES]);
    if (view->code_dtype == F8E4M3 && !recipe)
        return decline(rw,
                       "the weight's scales are not known to be powers of two, which mxfp8 needs");
    if (view->code_dtype == F4E2M1) {
        double global_scale;
        if (view->input_scale || !is_single_matrix(view) || view->block_size != FP4_BLOCK_SIZE ||
            !scalar_of(view->global_scale, &global_scale))
            return decline(rw, "the MatMul is not weight-only nvfp4 in blocks of 16, with a "
                               "constant global scale");
        weight->global_scale = (float)global_scale;
    }
    weight->format = recipe ? recipe->encoding.format : format_named("nvfp4");
    weight->dtype = recipe ? recipe->dtype : input(view->node, 0)->type.dtype;
    return true;
}

static bool read_weight(Rewriter *rw, const WeightView *view, Packed *weight)
{
    *weight = (Packed){
        .n = view->n, .k = view->k, .block_size = view->block_size, .bits = (int)view->bits};
    if (!read_parts(rw, view, weight))
        return false;
    bool has_format = view->is_bit_packed ? read_integer_format(rw, view, weight)
                                          : read_float_format(rw, view, weight);
    if (!has_format || !supports(rw, CAN_SPLIT_K, weight->dtype))
        return false;
    if (MIN(weight->n, weight->k) < 1 || MAX(weight->n, weight->k) > LARGEST_SIZE)
        return decline(rw, "the weight's dimensions are not between 1 and 2^30");
    return true;
}

/* NULL if the parts do not fit the weight's sizes. */
static Value *emit_panels(SplitK *pass, const WeightView *view, const Packed *weight)
{
    Rewriter *rw = pass->rw;
    const PanelsKey key = {
        .codes_id = view->data->id,
        .scales_id = view->scales->id,
        .zero_points_id = view->zero_points ? (int64_t)view->zero_points->id : -1,
        .n = weight->n,
        .k = weight->k,
        .block_size = weight->block_size,
        .bits = weight->bits,
    };
    Value *panels = map_get(&pass->panels, &key, sizeof key);
    if (panels)
        return panels;
    const Tensor *tensor = tensor_panels(&rw->model->arena, weight);
    if (!tensor)
        return NULL;
    if (weight->bits < weight->format->bits)
        warn_user(rw,
                  "split-k stores 2-bit weights in 3 bits, which makes them half as large again");
    const Quantized *recipe = quantization_of(weight->parts[CODES]);
    const char *stem = recipe ? recipe->name : view->data->name;
    panels = emit_weight_beside(view->data, arena_printf(rw->arena, "%s_panels", stem), tensor);
    *map_slot(&pass->panels, &key, sizeof key) = panels;
    PUSH(rw->arena, &pass->repacked,
         (Repacked){.view = *view, .weight = *weight, .panels = panels});
    return panels;
}

static Attrs panel_attributes(Rewriter *rw, const Packed *weight)
{
    Attrs attrs = ATTRS(INT(layout, WEIGHT_LAYOUT), INT(K, weight->k), INT(N, weight->n),
                        TEXT(format, weight->format->name), INT(block_size, panel_block(weight)));
    attrs.at = arena_copy(rw->arena, attrs.at, attrs.count, sizeof *attrs.at);
    if (weight->format->kind == AFFINE)
        PUSH(rw->arena, &attrs, (Attr)INT(scale_type, weight->dtype));
    else if (weight->format->kind != MXFP8)
        PUSH(rw->arena, &attrs, (Attr)FLOAT(factor, weight->global_scale));
    return attrs;
}

/* MatMulNBits(x, codes, scales, zero points) + bias  =>  QuantizedMatMul(x, panels, bias),
 * and likewise for the FP4 and FP8 MatMuls */
static bool take_matmul(SplitK *pass)
{
    Rewriter *rw = pass->rw;
    Node *node = rw->root;
    if (node->op == OP_QuantizedMatMul)
        return already_done(rw);
    WeightView view = view_weight(node);
    Packed weight;
    if (!is_block_quantized_matmul(&view) || !read_weight(rw, &view, &weight))
        return false;
    Value *panels = emit_panels(pass, &view, &weight);
    if (!panels)
        return decline(
            rw, "its quantized weights, scales and zero points do not have the expected sizes");

    Bias bias = find_bias(&view);
    Attrs attrs = panel_attributes(rw, &weight);
    if (attr_int(node, "accuracy_level", 0) == INT8_ACTIVATIONS)
        PUSH(rw->arena, &attrs, (Attr)INT(accuracy_level, INT8_ACTIVATIONS));
    return replace(bias.result,
                   emit(rw, OP_QuantizedMatMul, IN(input(node, 0), panels, bias.value), attrs));
}

/* ---- Tied embeddings ---- */

static bool are_the_same(Value *a, Value *b)
{
    return a && b ? unprepared(a) == unprepared(b) : a == b;
}

static double global_scale_of(const WeightView *view)
{
    double scale = 1;
    return !view->global_scale || scalar_of(view->global_scale, &scale) ? scale : NAN;
}

static bool reads_same_codes(const WeightView *table, const WeightView *weight)
{
    return table->is_bit_packed == weight->is_bit_packed &&
           table->code_dtype == weight->code_dtype &&
           global_scale_of(table) == global_scale_of(weight) &&
           are_the_same(table->data, weight->data) && are_the_same(table->scales, weight->scales) &&
           are_the_same(table->zero_points, weight->zero_points) && table->bits == weight->bits &&
           table->n == weight->n && table->k == weight->k && table->block_axis == 1 &&
           table->block_size == weight->block_size &&
           /* Releases of the runtime disagree on what a lookup makes of padded zero points. */
           (!table->zero_points || table->k / table->block_size * table->bits % 8 == 0);
}

/* Whether the table holds the weight's codes, or the floats that this run has quantized to them. */
static bool is_tied(Rewriter *rw, const Lookup *lookup, const Repacked *repacked)
{
    if (lookup->table.is_quantized)
        return reads_same_codes(&lookup->table, &repacked->view);
    const Quantized *recipe = quantization_of(repacked->weight.parts[CODES]);
    Matrix table;
    if (!recipe || !read_float_table(rw->root, &(Lookup){0}, &table))
        return false;
    Matrix weight = {.tensor = recipe->weight};
    for (const Value *value = repacked->view.data; value; value = value->derived_from)
        if (value == table.source)
            weight.source = table.source;
    bool has_equal_values;
    return succeeds(rw, check_tied(&table, &weight, &rw->settings->workers, &has_equal_values,
                                   rw->err)) &&
           has_equal_values;
}

/* Gather(table, indices)  =>  QuantizedGather(panels, indices) */
static void take_lookup(const SplitK *pass)
{
    Rewriter *rw = pass->rw;
    Lookup lookup;
    if (!embedding_lookup_at(rw->root, &lookup) || !constant_source(lookup.table.data))
        return;
    Value *table = constant_source(lookup.table.data), *rows = lookup.rows;
    const Assignment *assignment = assignment_of(rw->exclusions, table);
    EACH (repacked, pass->repacked) {
        if (!is_tied(rw, &lookup, repacked))
            continue;
        if ((assignment && !assignment->encoding.format) || !is_only_looked_up(table) ||
            !encloses(repacked->panels->graph, rw->root->graph)) {
            add_remark(rw, "'%s' is also an embedding table, so it stays beside the repacked copy",
                       table->name);
            return;
        }
        Value *floats =
            emit(rw, OP_QuantizedGather, IN(repacked->panels, emit_cast(rw, lookup.indices, I64)),
                 panel_attributes(rw, &repacked->weight));
        replace(rows, emit_cast(rw, floats, rows->type.dtype));
        return;
    }
}

bool use_split_k(Rewriter *rw)
{
    SplitK pass = {.rw = rw, .panels = {.arena = rw->arena}};
    EACH_GRAPH (graph, rw->model) {
        EACH_NODE (node, graph) {
            rw->root = node;
            if (take_matmul(&pass))
                count_taken(rw, 1);
        }
    }
    EACH_GRAPH (graph, rw->model) {
        EACH_NODE (node, graph) {
            rw->root = node;
            take_lookup(&pass);
        }
    }
    warn_if_fruitless(rw, "the model has no quantized MatMul; add --quantize");
    return true;
}
