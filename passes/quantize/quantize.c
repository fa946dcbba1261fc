/* --quantize: weights only, in blocks along the inputs. It makes ONNX Runtime's own operators;
 * split-k may take those over, and where the target lacks one, the lower pass turns it into
 * DequantizeLinear. */
#include "passes/passes.h"

#include "model/projection.h"
#include "model/router.h"
#include "passes/quantize/steps.h"
#include "target/needs.h"
#include "weights/compare.h"
#include "weights/rearrange.h"

#include <fnmatch.h>
#include <math.h>

enum { LONGEST_ROW = 1 << 20, GEMM_OF_ANY_RANK = 29 };

static bool mark_if_matching(Rewriter *rw, const char *glob, const char *name, const Value *weight)
{
    bool matches = fnmatch(glob, name, 0) == 0;
    if (matches)
        exclude_from_quantization(rw->exclusions, weight);
    return matches;
}

/* A projection's name stands for its weight. */
static bool mark_projection(Rewriter *rw, const char *glob, const Node *node)
{
    if (!op_is(node->op, IS_MATMUL) || !input(node, 1))
        return false;
    Matrix matrix;
    if (!read_matrix(rw->exclusions, input(node, 1), &matrix))
        return false;
    /* Passes that join weights look no further than a Concat. */
    if (matrix.is_excluded)
        exclude_from_quantization(rw->exclusions, matrix.source);
    return mark_if_matching(rw, glob, node->name, matrix.source);
}

/* This is done before any pass renames a weight. */
bool mark_excluded_weights(Rewriter *rw)
{
    EACH (glob, rw->settings->quantize_exclude) {
        bool matches = false;
        EACH_GRAPH (graph, rw->model) {
            EACH (weight, graph->initializers)
                matches |= mark_if_matching(rw, *glob, (*weight)->name, *weight);
            EACH_NODE (node, graph) {
                if (node->op == OP_Constant && output(node, 0))
                    matches |= mark_if_matching(rw, *glob, output(node, 0)->name, output(node, 0));
                matches |= mark_projection(rw, *glob, node);
            }
        }
        if (!matches)
            return fail(rw->err, "%s: --quantize-exclude '%s' matches no weight and no projection",
                        rw->model->path, *glob);
    }
    return true;
}

/* alpha * x @ transpose(weight) + beta * C: a MatMul, Gemm or FusedMatMul with a constant matrix */
typedef struct Linear {
    Matrix matrix;
    const Tensor *weight; /* [out, in] */
    Dtype dtype;          /* that the product will have */
    int input_rank;
    bool transposes_input;
    float alpha, beta;
} Linear;

/* Where the fast kernels are wrong for a 16-bit type, the product runs in f32 between Casts. */
static Dtype matmul_dtype(const Settings *settings, Dtype dtype)
{
    const Target *target = &settings->target;
    bool widens = settings->format->kind == AFFINE && !result_uses(settings, CAN_SPLIT_K, dtype) &&
                  target_can(target, CAN_NBITS_INT8, dtype) &&
                  !target_can(target, CAN_NBITS_ACCURACY, dtype) &&
                  target_can(target, CAN_MATMUL_NBITS, F32);
    return widens ? F32 : dtype;
}

static Linear linear_of(const Rewriter *rw, const Matrix *matrix)
{
    const Node *node = rw->root;
    bool is_flat = node->op == OP_Gemm && opset_of(rw) < GEMM_OF_ANY_RANK;
    int rank = is_flat ? 2 : input(node, 0)->type.rank;
    Arena *arena = &rw->model->arena;
    const Tensor *weight = attr_int(node, "transB", 0)
                               ? matrix->tensor
                               : tensor_matrix_transpose(arena, matrix->tensor);
    return (Linear){
        .matrix = *matrix,
        .weight = weight,
        .dtype = matmul_dtype(rw->settings, weight->dtype),
        .input_rank = rank,
        .transposes_input = attr_int(node, "transA", 0) && rank != 1,
        .alpha = attr_float(node, "alpha", 1),
        .beta = input(node, 2) ? attr_float(node, "beta", 1) : 0,
    };
}

/* As an attribute, a factor is applied in f32. As a Mul, it must leave f16 room to work. */
static bool can_multiply_by(float factor, Dtype dtype)
{
    return dtype != F16 || factor == 0 || (fabsf(factor) >= 0x1p-10F && fabsf(factor) <= 0x1p10F);
}

static bool is_router(Rewriter *rw, const Linear *linear)
{
    Projection projection = {
        .matmul = rw->root, .result = output(rw->root, 0), .outputs = linear->weight->dims[0]};
    if (!input(rw->root, 2))
        take_in_bias(&projection);
    return chooses_experts(projection.result, rw->arena, &(Nodes){0});
}

static const char *obstacle_to(Quantizer *quantizer, const Linear *linear)
{
    Rewriter *rw = quantizer->rw;
    const Settings *settings = rw->settings;
    const Tensor *weight = linear->weight;
    if (attr_int(rw->root, "transBatchA", 0) || attr_int(rw->root, "transBatchB", 0))
        return "its product moves the batch axes";
    if (linear->input_rank == UNKNOWN_RANK && (linear->transposes_input || linear->matrix.rank > 2))
        return "its product depends on the rank of the input, which is not known";
    if (!can_multiply_by(linear->alpha, linear->dtype) ||
        !can_multiply_by(linear->beta, linear->dtype))
        return "its alpha or beta is too far from 1 for a Mul in f16";
    if (weight->dims[1] > LONGEST_ROW ||
        (capability_for(settings->format) == CAN_MATMUL_FP4 && weight->dims[1] % 2))
        return "the format does not take its width";
    if (is_router(rw, linear))
        return "it routes tokens to experts";
    if (runs_format(&settings->target, settings->format, linear->dtype) ||
        result_uses(settings, CAN_SPLIT_K, linear->dtype))
        return NULL;
    quantizer->unsupported = linear->dtype;
    return arena_printf(rw->arena, "%s cannot run %s weights with %s activations",
                        settings->target.provider->name, settings->format->name,
                        dtype_name(linear->dtype));
}

static void leave_expert_stacks(Quantizer *quantizer)
{
    const Node *node = quantizer->rw->root;
    if (node->op != OP_Gather && node->op != OP_GatherND && node->op != OP_MoE)
        return;
    for (int i = 0; i < node->input_count; i++) {
        const Tensor *stack = constant_of(input(node, i));
        if (stack && stack->rank == 3 && stack->dims[2] > 1 && dtype_is_float(stack->dtype))
            leave_weight(quantizer, input(node, i), "it is a stack of matrices");
    }
}

static bool is_candidate(Quantizer *quantizer, Linear *linear)
{
    Rewriter *rw = quantizer->rw;
    const Node *node = rw->root;
    Matrix matrix;
    leave_expert_stacks(quantizer);
    if (!op_is(node->op, IS_MATMUL) || node->op == OP_RouterMatMul ||
        note_quantized_matmul(quantizer) || !input(node, 1) ||
        !read_matrix(rw->exclusions, input(node, 1), &matrix))
        return false;
    if (matrix.is_excluded) {
        add_remark(rw, "'%s' stays in float: --quantize-exclude names it", matrix.source->name);
        note_explained(quantizer, matrix.source);
        return false;
    }
    bool is_plain = node->op == OP_MatMul || node->op == OP_Gemm || node->op == OP_FusedMatMul;
    if (matrix.obstacle || !is_plain) {
        leave_weight(quantizer, matrix.source,
                     matrix.obstacle ? matrix.obstacle : "its product is not a plain one");
        return false;
    }
    *linear = linear_of(rw, &matrix);
    if (linear->weight->dims[1] == 1) /* an outer product, as of positions and frequencies */
        return false;
    const char *obstacle = obstacle_to(quantizer, linear);
    if (obstacle)
        leave_weight(quantizer, matrix.source, obstacle);
    return !obstacle;
}

/* Products that read one weight the same way share its quantized tensors. */
static Stored *store_quantized(Quantizer *quantizer, const Linear *linear)
{
    Rewriter *rw = quantizer->rw;
    const Settings *settings = rw->settings;
    const Value *source = linear->matrix.source;
    void **first = map_slot(&quantizer->by_source, &source->id, sizeof source->id);
    for (Stored *known = *first; known; known = known->next) {
        bool equal;
        if (!tensors_equal(known->quantized->weight, linear->weight, &settings->workers, &equal,
                           rw->err))
            return NULL;
        if (equal)
            return known;
    }
    Quantized *quantized =
        quantize_weight(&rw->model->arena, linear->weight, source->name, linear->dtype,
                        settings->format, quantizer->block, &settings->workers, rw->err);
    if (!quantized)
        return NULL;
    PUSH(&rw->ledger->arena, &rw->ledger->quantized, quantized);
    Stored *stored = NEW(rw->arena, Stored, 1);
    *stored = (Stored){.source = source, .quantized = quantized, .next = *first};
    PUSH(rw->arena, &quantizer->stored, stored);
    for (int i = 0; i < quantized->family.count; i++) {
        const char *part = i == CODES ? "codes" : i == SCALES ? "scales" : "zero_points";
        stored->values[i] =
            emit_weight_beside(source, arena_printf(rw->arena, "%s_%s", source->name, part),
                               quantized->family.members[i]);
    }
    return *first = stored;
}

static Value *emit_matmul(Rewriter *rw, Value *x, const Stored *stored)
{
    const Quantized *quantized = stored->quantized;
    const Format *format = quantized->format;
    const Tensor *weight = quantized->weight;
    Value *const *in = stored->values;
    if (format->kind == MXFP8)
        return emit(rw, OP_MatMulFp8, IN(x, in[CODES], in[SCALES]),
                    ATTRS(INT(block_size, quantized->block)));
    if (format->kind != AFFINE)
        return emit(rw, OP_MatMulFp4,
                    IN(x, in[CODES], in[SCALES], emit_scalar(rw, F32, quantized->factor)),
                    NO_ATTRS);
    Attrs attrs = ATTRS(INT(K, weight->dims[1]), INT(N, weight->dims[0]), INT(bits, format->bits),
                        INT(block_size, quantized->block));
    const Target *target = &rw->settings->target;
    NbitsForm exact = {
        .dtype = quantized->dtype, .inputs = weight->dims[1], .block = quantized->block};
    NbitsForm fast = exact;
    fast.rounds_activations = true;
    fast.has_outer_scales = stored->source->graph != rw->root->graph;
    if (target_can(target, CAN_NBITS_INT8, quantized->dtype) &&
        target_has_all(target, nbits_needs(fast)))
        PUSH(rw->arena, &attrs, (Attr)INT(accuracy_level, INT8_ACTIVATIONS));
    warn_if_lowered(rw, nbits_needs(exact));
    return emit(rw, OP_MatMulNBits, IN(x, in[CODES], in[SCALES], in[ZERO_POINTS]), attrs);
}

static Value *emit_transposed(Rewriter *rw, Value *x, int rank)
{
    Int64s perm = {0};
    for (int i = 0; i < rank - 2; i++)
        PUSH(rw->arena, &perm, i);
    PUSH(rw->arena, &perm, rank - 1);
    PUSH(rw->arena, &perm, rank - 2);
    return emit_transpose(rw, x, perm);
}

/* The result has the weight's leading unit axes, where the input has fewer batch axes. */
static Value *emit_unit_axes(Rewriter *rw, Value *y, const Linear *linear)
{
    Int64s axes = {0};
    for (int i = 0; i < linear->matrix.rank - MAX(linear->input_rank, 2); i++)
        PUSH(rw->arena, &axes, i);
    return axes.count ? emit_on_axes(rw, OP_Unsqueeze, y, axes, NO_ATTRS) : y;
}

/* By the product's type, which is known where an activation's may not be. */
static Value *emit_scaled(Rewriter *rw, Value *x, float factor, const Linear *linear)
{
    return factor == 1 ? x : APPLY(Mul, x, emit_scalar(rw, linear->dtype, factor));
}

/* Likewise: emit_cast() goes by the value's own type. */
static Value *emit_retyped(Rewriter *rw, Value *x, Dtype from, Dtype to)
{
    return from == to ? x : emit_cast(rw, x, to);
}

static Value *emit_linear(Rewriter *rw, const Linear *linear, const Stored *stored)
{
    Value *x = emit_retyped(rw, input(rw->root, 0), linear->weight->dtype, linear->dtype);
    /* In f16, the product may be finite only once it is scaled down. */
    bool scales_first = linear->dtype == F16 && fabsf(linear->alpha) < 1;
    if (linear->transposes_input)
        x = emit_transposed(rw, x, linear->input_rank);
    Value *y =
        emit_matmul(rw, emit_scaled(rw, x, scales_first ? linear->alpha : 1, linear), stored);
    y = emit_unit_axes(rw, emit_scaled(rw, y, scales_first ? 1 : linear->alpha, linear), linear);
    if (linear->beta != 0) {
        Value *bias = emit_retyped(rw, input(rw->root, 2), linear->weight->dtype, linear->dtype);
        y = APPLY(Add, y, emit_scaled(rw, bias, linear->beta, linear));
    }
    return emit_retyped(rw, y, linear->dtype, linear->weight->dtype);
}

static bool quantize_matmuls(Quantizer *quantizer)
{
    Rewriter *rw = quantizer->rw;
    EACH_GRAPH (graph, rw->model) {
        EACH_NODE (node, graph) {
            Linear linear;
            rw->root = node;
            if (!is_candidate(quantizer, &linear))
                continue;
            const Stored *stored = store_quantized(quantizer, &linear);
            if (!stored)
                return false;
            replace(output(node, 0), emit_linear(rw, &linear, stored));
            rw->tally->taken++;
        }
    }
    return true;
}

bool quantize_weights(Rewriter *rw)
{
    const Settings *settings = rw->settings;
    Quantizer quantizer = {
        .rw = rw,
        .block = settings->format->block ? settings->format->block
                 : settings->block_size  ? settings->block_size
                                         : DEFAULT_BLOCK,
        .by_source = {.arena = rw->arena},
        .explained = {.arena = rw->arena},
    };
    if (!quantize_matmuls(&quantizer))
        return false;
    if (quantizer.unsupported && !rw->tally->taken && !rw->tally->already)
        return refuse_format(rw, quantizer.unsupported);
    if (!share_with_lookups(&quantizer))
        return false;
    name_float_matrices(&quantizer);
    if (!quantizer.has_other_format)
        warn_if_fruitless(rw, settings->quantize_exclude.count
                                  ? "no projection is left after --quantize-exclude"
                                  : "the model has no product with a constant matrix");
    return true;
}
