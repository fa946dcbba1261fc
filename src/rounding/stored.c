#include "rounding/stored.h"

#include "abi/domain.h"
#include "abi/panel.h"
#include "base/buffer.h"
#include "base/text.h"
#include "ir/key.h"
#include "model/calibrated.h"
#include "model/constant.h"
#include "model/fp4_lookup.h"
#include "model/lookup.h"
#include "model/panels.h"
#include "quant/dequantize.h"
#include "rounding/dynamic.h"
#include "shapes/call.h"
#include "survey/weight_roles.h"
#include "weights/convert.h"
#include "weights/rearrange.h"
#include "weights/reshape.h"
#include "weights/scale.h"

#include <limits.h>

static Arena *arena_of(const WeightView *view)
{
    return &view->node->graph->model->arena;
}

static void add_parts(StoredMatrix *matrix, Value *source)
{
    const Node *concat = made_by(source, OP_Concat);
    for (int i = 0; concat && i < concat->input_count; i++)
        add_parts(matrix, unprepared(input(concat, i)));
    if (!concat)
        PUSH(&source->graph->model->arena, &matrix->parts, source);
}

/* The elements of an operand, in its own order and type. Reshapes leave those as they are, and so
 * does a Cast of scales. Sets *is_missing if there is an operand, but no such constant. */
static const Tensor *read_part(StoredMatrix *matrix, Value *operand, bool *is_missing)
{
    if (!operand)
        return NULL;
    while (operand->producer &&
           (op_is(operand->producer->op, RESHAPES) ||
            (operand->producer->op == OP_Cast &&
             keeps_precision(operand->type.dtype, input(operand->producer, 0)->type.dtype))))
        operand = input(operand->producer, 0);
    const Tensor *tensor = weight_of(operand);
    if (tensor)
        add_parts(matrix, operand);
    *is_missing |= !tensor;
    return tensor;
}

static const char *code_name(Arena *arena, Dtype code_dtype, int bits)
{
    bool is_float = code_dtype == F4E2M1 || code_dtype == F8E4M3;
    return arena_printf(arena, "%s%d", is_float ? "fp" : "int", bits);
}

/* What the quantize pass adds to a lookup that can have no zero points:
 * Add(Reshape(lookup), Gather(offsets, indices)). NULL for any other. */
static Value *offsets_after(const Node *lookup)
{
    const Node *node = sole_reader(output(lookup, 0));
    while (node && (node->op == OP_Reshape || node->op == OP_Cast))
        node = sole_reader(output(node, 0));
    Value *addend = node && node->op == OP_Add ? unprepared(input(node, 1)) : NULL;
    const Node *gather = made_by(addend, OP_Gather);
    Lookup other;
    bool is_same_lookup =
        gather && embedding_lookup_at(gather, &other) && other.indices == input(lookup, 1);
    return is_same_lookup && other.table.k == 1 ? other.table.data : NULL;
}

/* Reads what every quantized operator has. False if some of it is not constant. */
static bool read_coded(StoredMatrix *matrix, const WeightView *view, Coded *coded)
{
    bool is_missing = false;
    double global_scale = 1;
    const Tensor *codes = read_part(matrix, view->data, &is_missing);
    const Tensor *scales = read_part(matrix, view->scales, &is_missing);
    const Tensor *zero_points = read_part(matrix, view->zero_points, &is_missing);
    if (is_missing || !scales || view->bits < 2 || view->bits > CHAR_BIT ||
        (view->global_scale && !scalar_of(view->global_scale, &global_scale)))
        return false;
    *coded = (Coded){.codes = codes,
                     .scales = scales,
                     .zero_points = zero_points,
                     .bits = (int)view->bits,
                     .code_dtype = view->code_dtype,
                     .scale_dtype = scales->dtype == U8 ? F8E4M3 : scales->dtype,
                     .default_zero_point = view->is_bit_packed ? (float)(1 << (view->bits - 1)) : 0,
                     .global_scale = (float)global_scale};
    matrix->grid = (Grid){.name = code_name(arena_of(view), view->code_dtype, coded->bits),
                          .precision = dtype_is_float(scales->dtype) ? scales->dtype : F32,
                          .bits = coded->bits,
                          .code_dtype = view->code_dtype,
                          .global_scale = coded->global_scale};
    return true;
}

/* For an operator that multiplies by quantized rows, or looks them up. */
static const Tensor *read_quantized_rows(StoredMatrix *matrix, const WeightView *view)
{
    Coded coded;
    int64_t block_axis = view->block_axis;
    if (!is_single_matrix(view) || view->is_prepacked || view->group_index || view->input_scale ||
        !wrap_axis(&block_axis, 2) || block_axis != 1 || MIN(view->k, view->block_size) < 1 ||
        MAX(view->k, view->block_size) > LARGEST_SIZE || !read_coded(matrix, view, &coded))
        return NULL;
    int64_t blocks = divide_up(view->k, view->block_size);
    bool pads_codes = view->is_bit_packed && view->use == WEIGHT_MULTIPLIED;
    bool pads_zero_points =
        view->is_bit_packed && coded.zero_points && coded.zero_points->dtype == U8;
    coded.rows = view->n;
    coded.columns = view->k;
    coded.block_rows = 1;
    coded.block_columns = view->block_size;
    coded.codes_per_row = pads_codes ? blocks * view->block_size : view->k;
    coded.zero_points_per_row =
        pads_zero_points ? divide_up(blocks * view->bits, CHAR_BIT) * CHAR_BIT / view->bits
                         : blocks;
    matrix->grid.block = view->block_size;
    bool is_missing = false;
    if (view->use == WEIGHT_LOOKED_UP)
        coded.offsets = read_part(matrix, offsets_after(view->node), &is_missing);
    return is_missing ? NULL : tensor_dequantized(arena_of(view), &coded);
}

static const Tensor *read_panels(StoredMatrix *matrix, const WeightView *view)
{
    bool is_missing = false;
    const Tensor *panels = read_part(matrix, view->data, &is_missing);
    if (!panels || !has_known_layout(view->node))
        return NULL;
    if (view->node->op == OP_RouterMatMul) {
        matrix->grid = (Grid){.name = "bf16x3", .precision = F32};
        return tensor_from_terms(arena_of(view), panels, view->n, view->k);
    }
    PanelForm form;
    if (!read_panel_form(view, &form))
        return NULL;
    /* A block that is longer than a panel repeats its scale, so it shows as one of a panel. */
    matrix->grid = (Grid){.name = code_name(arena_of(view), view->code_dtype, form.format->bits),
                          .precision = form.scale_dtype,
                          .bits = form.format->bits,
                          .code_dtype = view->code_dtype,
                          .block = view->block_size == PANEL ? view->k : view->block_size,
                          .global_scale = form.global_scale};
    return tensor_from_panels(arena_of(view), panels, form);
}

/* The result of a DequantizeLinear, or its first `columns` columns if that is not 0. */
static const Tensor *read_dequantizer(StoredMatrix *matrix, const WeightView *view, int64_t columns,
                                      Coded *coded)
{
    int64_t axis = view->block_axis;
    if (!read_coded(matrix, view, coded) || coded->codes->rank != 2 || !wrap_axis(&axis, 2))
        return NULL;
    const int64_t *dims = coded->codes->dims;
    int64_t block[2] = {dims[0], dims[1]};
    if (view->block_size > 0) {
        block[axis] = view->block_size;
        block[1 - axis] = 1;
    } else if (tensor_count(coded->scales) > 1) {
        block[axis] = 1;
    }
    matrix->grid.may_spare_a_bit = view->bits == 8 && view->block_size <= 0;
    coded->rows = dims[0];
    coded->columns = columns ? columns : dims[1];
    coded->block_rows = block[0];
    coded->block_columns = block[1];
    coded->codes_per_row = dims[1];
    coded->zero_points_per_row = divide_up(dims[1], MAX(block[1], 1));
    return tensor_dequantized(arena_of(view), coded);
}

/* How many leading columns a Slice keeps, if it does nothing else; or 0. */
static int64_t leading_columns(const Node *slice)
{
    Slicing slicing;
    bool is_such = slicing_of((Call){.node = slice}, &slicing) && slicing.axes == axis_bit(1) &&
                   dim_is(slicing.start[1], 0) && slicing.step[1] == 1 &&
                   dim_is_number(slicing.count[1]);
    return is_such ? slicing.count[1].constant : 0;
}

/* Whether the Transposes between a stored matrix and its reader leave it with its rows as N. */
static bool is_stored_n_by_k(const WeightView *view, const Value *origin)
{
    bool is_n_by_k = !view->is_transposed;
    for (const Value *value = view->data; value != origin; value = input(value->producer, 0))
        is_n_by_k ^= value->producer->op == OP_Transpose;
    return is_n_by_k;
}

/* For a float MatMul or lookup whose weight comes from a DequantizeLinear. */
static const Tensor *read_dequantized(StoredMatrix *matrix, const WeightView *view,
                                      const WeightView *stored)
{
    Value *origin = unprepared(view->data);
    const Node *slice = made_by(origin, OP_Slice);
    int64_t columns = slice ? leading_columns(slice) : 0;
    Coded coded;
    const Tensor *content =
        slice && !columns ? NULL : read_dequantizer(matrix, stored, columns, &coded);
    bool is_missing = false;
    if (content && view->use == WEIGHT_LOOKED_UP && offsets_after(view->node)) {
        coded.offsets = read_part(matrix, offsets_after(view->node), &is_missing);
        content = is_missing ? NULL : tensor_dequantized(arena_of(view), &coded);
    }
    if (!content)
        return NULL;
    bool is_n_by_k = is_stored_n_by_k(view, origin);
    if ((is_n_by_k ? coded.block_rows : coded.block_columns) == 1)
        matrix->grid.block = is_n_by_k ? coded.block_columns : coded.block_rows;
    return read_matrix_from(view, origin, content).tensor;
}

static bool has_one_scale(const WeightView *view)
{
    return constant_of(view->scales) && tensor_count(constant_of(view->scales)) == 1;
}

/* For DequantizeLinear(Transpose(codes)), as a tied head is spelt. Leaves any other. */
static bool read_transposed_codes(StoredMatrix *matrix, const WeightView *view,
                                  const Tensor **values)
{
    Value *origin = unprepared(view->data);
    const Node *dequantizer = made_by(origin, OP_DequantizeLinear);
    const Node *transpose = dequantizer ? made_by(input(dequantizer, 0), OP_Transpose) : NULL;
    int64_t perm[MAX_RANK];
    if (!transpose || origin->type.rank != 2 || !perm_of((Call){.node = transpose}, perm))
        return false;
    WeightView stored = view_weight(dequantizer);
    stored.data = input(transpose, 0);
    Coded coded;
    const Tensor *content =
        has_one_scale(&stored) ? read_dequantizer(matrix, &stored, 0, &coded) : NULL;
    *values =
        content
            ? read_matrix_from(view, origin, tensor_transpose(arena_of(view), content, perm)).tensor
            : NULL;
    return true;
}

/* For codes whose scales are applied only after the MatMul or the lookup. */
static const Tensor *read_scaled_later(StoredMatrix *matrix, const WeightView *view)
{
    DynamicMatMul dynamic;
    WeightView whole = *view;
    const Node *next = sole_reader(output(view->node, 0));
    while (next && (next->op == OP_Transpose || op_is(next->op, RESHAPES)))
        next = sole_reader(output(next, 0));
    if (dynamic_matmul_at(view->node, &dynamic)) {
        whole.scales = dynamic.scales;
        whole.block_axis = 1;
    } else if (view->use == WEIGHT_LOOKED_UP && next && next->op == OP_DequantizeLinear) {
        whole = view_weight(next);
        whole.data = view->data;
        whole.block_axis = 0;
        if (!has_one_scale(&whole))
            return NULL;
    }
    Coded coded;
    const Tensor *content = whole.scales ? read_dequantizer(matrix, &whole, 0, &coded) : NULL;
    if (!content || !view->is_transposed)
        return content;
    matrix->grid.block = coded.block_columns == 1 ? coded.block_rows : 0;
    return tensor_matrix_transpose(arena_of(view), content);
}

static const Tensor *read_floats(StoredMatrix *matrix, const WeightView *view)
{
    Matrix read;
    if (!read_matrix(view, &read))
        return NULL;
    add_parts(matrix, read.source);
    const Tensor *tensor = read.tensor, *stored = constant_of(read.source);
    if (view->stack_size > 1 && stored && is_convertible(stored->dtype) && stored->rank > 2 &&
        stored->size) {
        int64_t width = stored->dims[stored->rank - 1];
        matrix->use = MATRIX_STACKED;
        tensor = tensor_reshape(arena_of(view), stored, 2,
                                (int64_t[]){tensor_count(stored) / width, width});
    }
    if (!tensor)
        return NULL;
    Dtype precision = coarser_float(tensor->dtype, matrix->parts.at[0]->tensor->dtype);
    matrix->grid = (Grid){.name = dtype_name(precision), .precision = precision};
    return tensor;
}

static bool read_stored(StoredMatrix *matrix, const WeightView *view)
{
    Lookup lookup;
    bool is_lookup = view->use == WEIGHT_LOOKED_UP;
    if (!view->data || view->use == WEIGHT_DEQUANTIZED || view->node->op == OP_Einsum ||
        (is_lookup && (!embedding_lookup_at(view->node, &lookup) || is_fp4_decoding(view->node))))
        return false;
    if (is_lookup)
        view = &lookup.table;
    *matrix = (StoredMatrix){.use = is_lookup ? MATRIX_LOOKED_UP : MATRIX_MULTIPLIED};
    WeightView stored = view_stored_codes(view);
    const Tensor *values;
    if (equals(view->node->domain, OWN_DOMAIN))
        values = read_panels(matrix, view);
    else if (!view->scales && constant_of(view->data) && !dtype_is_float(view->data->type.dtype))
        values = read_scaled_later(matrix, view);
    else if (view->is_quantized)
        values = read_quantized_rows(matrix, view);
    else if (stored.use == WEIGHT_DEQUANTIZED)
        values = read_dequantized(matrix, view, &stored);
    else if (!read_transposed_codes(matrix, view, &values))
        values = read_floats(matrix, view);
    /* With K = 1 it is an outer product, as of RoPE's positions and frequencies. */
    if (!values || values->dims[1] == 1)
        return false;
    matrix->values = values->dtype == F32
                         ? values
                         : tensor_convert(arena_of(view), values, F32, matrix->parts.at[0]->name);
    return true;
}

/* Where the matrix is kept that an equal reader of the same constants gave. */
static StoredMatrix **slot_for(Map *known, const StoredMatrix *matrix, const WeightView *view)
{
    Buffer key = {0};
    append_operator_key(&key, view->node);
    for (const Value *value = view->data; is_weight_preparation(value->producer);
         value = input(value->producer, 0))
        append_operator_key(&key, value->producer);
    EACH (part, matrix->parts)
        APPEND(&key, (*part)->id);
    buffer_append(&key, matrix->values->dims, 2 * sizeof(int64_t));
    void **slot = map_slot(known, key.bytes, key.size);
    buffer_free(&key);
    return (StoredMatrix **)slot;
}

/* Exporters also pick experts with GatherND, Einsum and more, so any other constant of their rank
 * counts as a stack. */
static void add_other_stacks(const Model *model, StoredMatrices *matrices, Arena *arena)
{
    bool *is_known = NEW(arena, bool, model->value_count);
    EACH (matrix, *matrices)
        EACH (part, (*matrix)->parts)
            is_known[(*part)->id] = true;
    EACH_GRAPH (graph, model) {
        EACH (value, graph->initializers) {
            const Tensor *tensor = constant_of(*value);
            Node *reader = (*value)->uses ? (*value)->uses->node : NULL;
            if (is_known[(*value)->id] || !reader || !tensor || !is_convertible(tensor->dtype) ||
                tensor->rank != 3 ||
                MIN(MIN(tensor->dims[0], tensor->dims[1]), tensor->dims[2]) < 2)
                continue;
            const int64_t dims[] = {tensor->dims[0] * tensor->dims[1], tensor->dims[2]};
            const Tensor *rows = tensor_reshape(arena, tensor, 2, dims);
            if (!rows)
                continue;
            StoredMatrix *matrix = NEW(arena, StoredMatrix, 1);
            *matrix = (StoredMatrix){
                .use = MATRIX_STACKED,
                .values =
                    rows->dtype == F32 ? rows : tensor_convert(arena, rows, F32, (*value)->name),
                .grid = {.name = dtype_name(tensor->dtype), .precision = tensor->dtype}};
            PUSH(arena, &matrix->readers, reader);
            PUSH(arena, &matrix->parts, *value);
            PUSH(arena, matrices, matrix);
        }
    }
}

static void name_roles(const Model *model, StoredMatrices matrices, Arena *arena)
{
    WeightRoles roles = find_weight_roles(model, arena);
    EACH (matrix, matrices) {
        const Node *reader = (*matrix)->readers.at[0];
        bool is_gate = reader->op == OP_FusedQuantizedMatMul &&
                       (*matrix)->parts.at[0] == input(reader, FUSED_GATE_WEIGHT);
        (*matrix)->role = is_gate ? matmul_role_name(MLP_GATE) : role_name(&roles, reader);
        (*matrix)->layer = role_layer(&roles, reader);
    }
}

StoredMatrices find_matrices(const Model *model, Arena *arena)
{
    StoredMatrices matrices = {0};
    Map known = {.arena = arena};
    EACH_GRAPH (graph, model) {
        EACH_NODE (node, graph) {
            for (int i = 0; i < weight_count(node); i++) {
                WeightView view = view_weight_at(node, i);
                StoredMatrix matrix;
                if (!read_stored(&matrix, &view))
                    continue;
                StoredMatrix **slot = slot_for(&known, &matrix, &view);
                if (!*slot) {
                    *slot = arena_copy(arena, &matrix, 1, sizeof matrix);
                    PUSH(arena, &matrices, *slot);
                }
                PUSH(arena, &(*slot)->readers, node);
            }
        }
    }
    add_other_stacks(model, &matrices, arena);
    EACH (matrix, matrices)
        (*matrix)->unscaled = (*matrix)->values;
    if (matrices.count)
        name_roles(model, matrices, arena);
    return matrices;
}

static bool fits(ChannelScales scales, int64_t count)
{
    return !scales.steps || scales.count == count;
}

void note_calibration(StoredMatrices matrices, const Model *model, const Model *source,
                      Arena *arena)
{
    Map record = read_calibrated_weights(model, arena),
        earlier = read_calibrated_weights(source, arena);
    EACH (each, matrices) {
        StoredMatrix *matrix = *each;
        const char *name = matrix->parts.at[0]->name;
        const CalibratedWeight *weight = calibrated_weight_of(&record, name);
        const int64_t *dims = matrix->values->dims;
        if (!weight || !matrix->grid.bits || map_get_name(&earlier, weight->name) ||
            !fits(weight->outputs, dims[0]) || !fits(weight->inputs, dims[1]))
            continue;
        matrix->grid.has_feedback = true;
        matrix->column_scales = channel_factors(weight->inputs, 1, arena);
        matrix->unscaled =
            tensor_scaled(arena, matrix->values, channel_factors(weight->outputs, 1, arena),
                          channel_factors(weight->inputs, -1, arena), name);
    }
}

const char *matrix_label(const StoredMatrix *matrix, Arena *arena)
{
    const char *name = matrix->parts.at[0]->name;
    if (!matrix->role)
        return arena_printf(arena, "'%s'", name);
    if (matrix->layer < 0)
        return arena_printf(arena, "%s ('%s')", matrix->role, name);
    return arena_printf(arena, "layer %d %s ('%s')", matrix->layer, matrix->role, name);
}
