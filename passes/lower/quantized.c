/* ONNX Runtime's quantized operators as DequantizeLinear of the same bytes. */
#include "passes/lower/lowerings.h"

#include "abi/panel.h"
#include "model/constant.h"
#include "model/lookup.h"
#include "quant/zero_points.h"
#include "weights/rearrange.h"

/* A weight as DequantizeLinear takes it: [N, columns], in blocks along its rows. */
typedef struct Blocked {
    WeightView view;
    Value *codes, *scales, *zero_points; /* the constants behind the view's operands */
    int64_t columns;                     /* K, with the padding of the last block if it is stored */
    int64_t blocks;
} Blocked;

/* NULL if they do not fit the weight. */
static Value *emit_zero_points(Rewriter *rw, const Blocked *weight)
{
    Arena *arena = &rw->model->arena;
    Dtype dtype = weight->view.code_dtype;
    int64_t rows = weight->view.n, blocks = weight->blocks;
    bool has_padded_rows = weight->view.is_bit_packed && dtype == U4 && blocks % 2 != 0;
    if (weight->zero_points && !has_padded_rows)
        return emit_matrix_view(rw, weight->zero_points, dtype, rows, blocks);
    const Tensor *tensor =
        weight->zero_points
            ? tensor_unpadded_zero_points(arena, weight_of(weight->zero_points), rows, blocks)
            : tensor_default_zero_points(arena, dtype, rows, blocks);
    return tensor ? emit_weight(rw, "zero_points", tensor) : NULL;
}

/* These return NULL, or what DequantizeLinear cannot do. */

static const char *obstacle_in_codes(const WeightView *view)
{
    if (view->is_bit_packed && view->code_dtype == NO_DTYPE)
        return "its weights have neither 4 nor 8 bits";
    return is_single_matrix(view) ? NULL : "its weight is not a matrix";
}

/* accuracy_level is no obstacle: it only allows a less accurate kernel. */
static const char *obstacle_in_matmul(const WeightView *view)
{
    if (view->group_index)
        return "its inputs are assigned to blocks by g_idx";
    if (view->is_prepacked)
        return "its weight is prepacked for another kernel";
    if (view->input_scale)
        return "it has a scale for quantizing its activations";
    if (view->is_bit_packed &&
        (MIN(view->k, view->block_size) < 1 || MAX(view->k, view->block_size) > LARGEST_SIZE))
        return "its K or its block size is not between 1 and 2^30";
    return obstacle_in_codes(view);
}

static const char *obstacle_in_lookup(const Lookup *lookup)
{
    const WeightView *table = &lookup->table;
    bool is_fp4 = table->node->op == OP_Gather;
    if (!is_fp4 && !table->is_bit_packed && table->code_dtype != U4 && table->code_dtype != I4)
        return "its table is not of integers";
    const char *obstacle = obstacle_in_codes(table);
    if (obstacle)
        return obstacle;
    int64_t block_axis = table->block_axis;
    if (lookup->axis != 0 || !wrap_axis(&block_axis, 2) || block_axis != 1)
        return "it does not look up rows that are quantized along their length";
    return NULL;
}

/* A weight that a lookup and a MatMul share has a Reshape before one of them. */
static Value *before_reshape(Value *value)
{
    const Node *reshape = made_by(value, OP_Reshape);
    return reshape ? input(reshape, 0) : value;
}

static const char *read_weight(const Node *node, Blocked *weight)
{
    Lookup lookup;
    bool is_lookup = lookup_at(node, &lookup);
    WeightView view = is_lookup ? lookup.table : view_weight(node);
    const char *obstacle = is_lookup ? obstacle_in_lookup(&lookup) : obstacle_in_matmul(&view);
    if (obstacle)
        return obstacle;
    *weight = (Blocked){
        .view = view,
        .codes = before_reshape(view.data),
        .scales = before_reshape(view.scales),
        .zero_points = before_reshape(view.zero_points),
        .columns = view.k,
    };
    const Tensor *codes = weight_of(weight->codes);
    if (!codes || !weight_of(weight->scales) ||
        (weight->zero_points && !weight_of(weight->zero_points)))
        return "its weight is computed, or the caller may override it";
    if (!codes->size || view.block_size < 1)
        return "its weight or its blocks are empty";
    if (weight->zero_points && weight->zero_points->type.dtype != codes->dtype)
        return "its zero points are floats, which need not be whole numbers";
    weight->blocks = (view.k - 1) / view.block_size + 1; /* a block size may be huge */
    if (view.use == WEIGHT_MULTIPLIED && view.is_bit_packed)
        weight->columns = weight->blocks * view.block_size;
    return NULL;
}

/* NULL if the parts do not fit the weight's sizes. */
static Value *emit_dequantized(Rewriter *rw, const Blocked *weight)
{
    const WeightView *view = &weight->view;
    /* The FP4 operator takes its E4M3 scales as uint8. */
    Dtype scale_dtype = view->code_dtype == F4E2M1 ? F8E4M3 : weight->scales->type.dtype;
    Value *codes = emit_matrix_view(rw, weight->codes, view->code_dtype, view->n, weight->columns);
    Value *scales = emit_matrix_view(rw, weight->scales, scale_dtype, view->n, weight->blocks);
    if (!codes || !scales)
        return NULL;
    /* Bit-packed codes have a default zero point that is not DequantizeLinear's. */
    Value *zero_points = NULL;
    if (weight->zero_points || view->is_bit_packed) {
        zero_points = emit_zero_points(rw, weight);
        if (!zero_points)
            return NULL;
    }
    if (view->code_dtype == F4E2M1)
        scales = emit_cast(rw, scales, F32);
    if (view->global_scale)
        scales = APPLY(Mul, scales, view->global_scale);
    return emit(rw, OP_DequantizeLinear, IN(codes, scales, zero_points),
                ATTRS(INT(axis, 1), INT(block_size, view->block_size)));
}

/* The FP4 and FP8 operators take no f32, so they may be left in a type that has no MatMul. */
static Dtype matmul_dtype(const Target *target, Dtype dtype)
{
    bool widens = !target_can(target, CAN_MATMUL, dtype) && target_can(target, CAN_MATMUL, F32);
    return widens ? F32 : dtype;
}

static Value *emit_matmul(Rewriter *rw, const WeightView *view, Value *matrix, Dtype result_dtype)
{
    Dtype dtype = matmul_dtype(&rw->settings->target, result_dtype);
    Value *x = emit_cast(rw, input(view->node, 0), dtype);
    matrix = emit_slice(rw, emit_cast(rw, matrix, dtype), 1, 0, view->k);
    Value *y = APPLY(MatMul, x, emit_transpose(rw, matrix, INTS(1, 0)));
    if (view->bias)
        y = APPLY(Add, y, emit_cast(rw, view->bias, dtype));
    return emit_cast(rw, y, result_dtype);
}

/* They need no lowering, but would keep the table's bytes a second time, in another type. */
static void lower_fp4_lookups(Rewriter *rw, const Value *codes)
{
    Node *root = rw->root;
    Nodes lookups = {0};
    EACH_USE (use, codes) {
        Lookup lookup;
        if (use->node && lookup_at(use->node, &lookup) && lookup.table.code_dtype == F4E2M1)
            PUSH(rw->arena, &lookups, use->node);
    }
    EACH (node, lookups) {
        rw->root = *node;
        lower_quantized(rw);
    }
    rw->root = root;
}

const char *lower_quantized(Rewriter *rw)
{
    Node *node = rw->root;
    const Target *target = &rw->settings->target;
    Blocked weight = {0};
    const char *obstacle = read_weight(node, &weight);
    if (obstacle)
        return obstacle;
    Dtype code_dtype = weight.view.code_dtype;
    if (opset_of(rw) < opset_for_lowering(target, node) ||
        !target_can(target, CAN_DEQUANTIZE, code_dtype == I4 ? U4 : code_dtype))
        return "there is no DequantizeLinear for these weights either, in this opset";
    if (node->op == OP_MatMulFp4)
        lower_fp4_lookups(rw, weight.codes);
    Value *matrix = emit_dequantized(rw, &weight), *result = output(node, 0);
    if (!matrix)
        return "its quantized weights, scales and zero points do not have the expected sizes";
    Lookup lookup;
    if (lookup_at(node, &lookup))
        replace(lookup.rows,
                APPLY(Gather, emit_cast(rw, matrix, lookup.rows->type.dtype), lookup.indices));
    else
        replace(result, emit_matmul(rw, &weight.view, matrix, result->type.dtype));
    return NULL;
}
