/* Which MatMuls are quantized, and why the others are not. */
#include "passes/quantize/quantizer.h"

#include "model/projection.h"
#include "model/router.h"

#include <math.h>

enum { LARGEST_K = 1 << 20, FIRST_OPSET_WITH_BATCHED_GEMM = 29 };

/* For a matrix that was made of a whole stack. */
static int64_t experts_in(const Value *weight)
{
    const Tensor *stack = weight->derived_from ? weight->derived_from->tensor : NULL;
    return stack && stack->rank == 3 && stack->dims[0] > 1 && !weight->slice ? stack->dims[0] : 0;
}

static Candidate candidate_of(const Rewriter *rw, const WeightView *view, const Matrix *weight)
{
    const Node *node = view->node;
    Value *x = input(node, 0);
    bool takes_matrices = node->op == OP_Gemm && opset_of(rw) < FIRST_OPSET_WITH_BATCHED_GEMM;
    int x_rank = takes_matrices ? 2 : x->type.rank;
    float beta = view->bias ? attr_float(node, "beta", 1) : 0;
    Encoding encoding = encoding_for(rw, view->data);
    return (Candidate){
        .node = rw->root,
        .weight = *weight,
        .encoding = encoding,
        .dtype = matmul_dtype(rw->settings, encoding.format, weight->tensor->dtype),
        .x_rank = x_rank,
        .transposes_x = attr_int(node, "transA", 0) && x_rank != 1,
        .alpha = attr_float(node, "alpha", 1),
        .beta = beta,
        .experts = experts_in(weight->source),
    };
}

/* As an attribute, a factor is applied in f32. As a Mul, it must leave f16 room to work. */
static bool can_multiply_by(float factor, Dtype dtype)
{
    const float largest = 0x1p10F;
    return dtype != F16 || factor == 0 ||
           (fabsf(factor) >= 1 / largest && fabsf(factor) <= largest);
}

/* Why a candidate must stay in float, or NULL. */
static const char *obstacle_to(Quantizer *quantizer, const WeightView *view,
                               const Candidate *candidate)
{
    Rewriter *rw = quantizer->rw;
    const Settings *settings = rw->settings;
    const Format *format = candidate->encoding.format;
    Dtype dtype = candidate->dtype;
    int64_t k = candidate->weight.tensor->dims[1];
    bool packs_pairs = capability_for(format) == CAN_MATMUL_FP4;
    if (attr_int(view->node, "transBatchA", 0) || attr_int(view->node, "transBatchB", 0))
        return "its MatMul transposes the batch axes";
    if (candidate->x_rank == UNKNOWN_RANK &&
        (candidate->transposes_x || candidate->weight.rank > 2))
        return "its MatMul depends on the rank of the input, which is not known";
    if (!can_multiply_by(candidate->alpha, dtype) || !can_multiply_by(candidate->beta, dtype))
        return "its alpha or beta is too far from 1 for a Mul in f16";
    if (k > LARGEST_K || (packs_pairs && k % 2 != 0))
        return "the format does not support its K dimension";
    if (chooses_experts(find_bias(view).result, rw->arena, &(Nodes){0}))
        return "it is a MoE router's weight";
    if (runs_format(&settings->target, format, dtype) || result_uses(settings, CAN_SPLIT_K, dtype))
        return NULL;
    /* A format that was asked for weight by weight is not one that may fit only some. */
    if (format != settings->encoding.format)
        succeeds(rw, refuse_format(rw, format, dtype));
    quantizer->unsupported_dtype = dtype;
    return arena_printf(rw->arena, "%s cannot run %s weights with %s activations",
                        settings->target.provider->name, format->name, dtype_name(dtype));
}

/* Experts' weights come as [experts, N, K], for a MoE operator or for a lookup to pick from. */
static void leave_expert_stacks(Quantizer *quantizer, const Node *node)
{
    for (int i = 0; i < weight_count(node); i++) {
        WeightView weight = view_weight_at(node, i);
        const Tensor *stack = constant_of(weight.data);
        if (node->op == OP_QMoE && weight.data)
            note_if_quantized(quantizer, &weight);
        else if (stack && dtype_is_float(stack->dtype) && weight.stack_rank == 1 && weight.k > 1 &&
                 encoding_for(quantizer->rw, weight.data).format)
            leave_weight(quantizer, weight.data, STACK_OBSTACLE);
    }
}

bool find_candidate(Quantizer *quantizer, Candidate *candidate)
{
    Rewriter *rw = quantizer->rw;
    const Node *node = rw->root;
    if (!op_is(node->op, IS_MATMUL)) {
        leave_expert_stacks(quantizer, node);
        return false;
    }
    WeightView view = view_weight(node);
    Matrix weight;
    if (note_if_quantized(quantizer, &view) || view.is_prepacked || !read_matrix(&view, &weight))
        return false;
    if (!encoding_for(rw, view.data).format) {
        add_remark(rw, "'%s' stays in float: %s names it", weight.source->name,
                   assignment_for(rw, view.data)->option);
        quantizer->has_excluded = true;
        note_explained(quantizer, weight.source);
        return false;
    }
    const char *obstacle = weight.obstacle;
    if (!obstacle && !is_float_matmul(&view))
        obstacle = "its MatMul is not a plain one";
    if (!obstacle) {
        /* With K = 1 it is an outer product, as of RoPE's positions and frequencies. */
        if (weight.tensor->dims[1] == 1)
            return false;
        *candidate = candidate_of(rw, &view, &weight);
        obstacle = obstacle_to(quantizer, &view, candidate);
    }
    if (obstacle)
        leave_weight(quantizer, weight.source, obstacle);
    return !obstacle;
}
