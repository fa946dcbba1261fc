/* MoE and QMoE, as a TopK and a row for each of its choices. */
#include "passes/lower/lowerings.h"

#include "engine/dispatch.h"
#include "engine/encodings.h"
#include "passes/lower/expert_weights.h"
#include "passes/passes.h"

#include <math.h>

typedef struct Routing {
    Value *choices, *shares; /* [n, k] */
} Routing;

static Routing emit_routing(Rewriter *rw, MoeForm form)
{
    const Node *moe = rw->root;
    Value *logits = input(moe, MOE_LOGITS), *given = input(moe, MOE_ROUTER_WEIGHTS);
    bool normalizes = attr_int(moe, "normalize_routing_weights", 0) == 1;
    Value *scores =
        normalizes || given ? logits : emit(rw, OP_Softmax, IN(logits), ATTRS(INT(axis, 1)));
    /* In a tie the CPU's kernel takes the last expert, and TopK the first. */
    Value *last = emit_ints(rw, INTS(-1));
    Value *reversed = APPLY(Slice, scores, last, emit_ints(rw, INTS(INT64_MIN)), last, last);
    Node *top = emit_node(rw, OP_TopK, IN(reversed, emit_ints(rw, INTS(form.k))), NO_ATTRS,
                          FIRST_OUTPUTS(2));
    Routing routing = {.choices = APPLY(Sub, emit_ints(rw, INTS(form.experts - 1)), output(top, 1)),
                       .shares = output(top, 0)};
    if (given)
        routing.shares =
            emit(rw, OP_GatherElements, IN(given, routing.choices), ATTRS(INT(axis, 1)));
    if (normalizes && given)
        routing.shares = APPLY(Div, routing.shares,
                               emit_on_axes(rw, OP_ReduceSum, routing.shares, INTS(1), NO_ATTRS));
    else if (normalizes)
        routing.shares = emit(rw, OP_Softmax, IN(routing.shares), ATTRS(INT(axis, 1)));
    return routing;
}

static Value *emit_nonlinearity(Rewriter *rw, Activation activation, Value *x)
{
    switch (activation.kind) {
    case ACTIVATION_GEGLU:
    case ACTIVATION_GELU: return APPLY(FastGelu, x);
    case ACTIVATION_RELU: return APPLY(Relu, x);
    case ACTIVATION_RELU2: return APPLY(Mul, APPLY(Relu, x), APPLY(Relu, x));
    default: return emit(rw, OP_QuickGelu, IN(x), ATTRS(FLOAT(alpha, activation.alpha)));
    }
}

/* `up` may be NULL. */
static Value *emit_activation(Rewriter *rw, MoeForm form, Value *gate, Value *up)
{
    Activation activation = form.activation;
    bool is_limited = isfinite(activation.limit);
    bool limits_result = attr_int(rw->root, "swiglu_limit_after_activation", 0) != 0;
    Value *high = is_limited ? emit_scalar(rw, form.dtype, activation.limit) : NULL;
    gate = emit_nonlinearity(rw, activation,
                             is_limited && !limits_result ? APPLY(Min, gate, high) : gate);
    if (is_limited && limits_result)
        gate = APPLY(Min, gate, high);
    if (is_limited)
        up = APPLY(Max, APPLY(Min, up, high), emit_scalar(rw, form.dtype, -activation.limit));
    if (activation.beta != 0)
        up = APPLY(Add, up, emit_scalar(rw, form.dtype, activation.beta));
    return up ? APPLY(Mul, gate, up) : gate;
}

/* The gate for `part` 0, and up for 1. */
static Value *emit_part(Rewriter *rw, Value *both, int64_t part, int64_t width)
{
    if (attr_int(rw->root, "swiglu_fusion", SWIGLU_APART) == SWIGLU_HALVES)
        return emit_slice(rw, both, 1, part * width, (part + 1) * width);
    return APPLY(Slice, both, emit_ints(rw, INTS(part)), emit_ints(rw, INTS(2 * width)),
                 emit_ints(rw, INTS(1)), emit_ints(rw, INTS(2)));
}

static const char *obstacle_in_form(const Node *moe, MoeForm form, bool has_fc3)
{
    const Value *x = input(moe, MOE_X), *logits = input(moe, MOE_LOGITS);
    int64_t fusion = attr_int(moe, "swiglu_fusion", SWIGLU_APART);
    if (form.has_sparse_mixer)
        return "rewrite does not lower the sparse mixer";
    if (!form.activation.kind)
        return "its activation is not known";
    if (is_gated(form.activation.kind) &&
        (has_fc3 ? fusion != SWIGLU_APART
                 : fusion != SWIGLU_INTERLEAVED && fusion != SWIGLU_HALVES))
        return "its swiglu_fusion does not say where gate and up are";
    if (moe->op == OP_QMoE && !input(moe, MOE_ROUTER_WEIGHTS) &&
        attr_int(moe, "normalize_routing_weights", 0) != 1)
        return "it does not normalize its routing weights, which the CPU's kernel does all the "
               "same";
    if (!logits || x->type.rank == UNKNOWN_RANK || form.k < 1 || form.k > form.experts ||
        (dim_is_number(last_dim(x)) && !dim_is(last_dim(x), form.hidden_size)))
        return "its weights are not stacks of [outputs, inputs] that fit its input";
    return NULL;
}

const char *lower_moe(Rewriter *rw)
{
    const Node *moe = rw->root;
    MoeForm form = moe_form(moe);
    bool has_fc3 = view_weight_at(moe, FC3).data != NULL;
    bool has_both = is_gated(form.activation.kind) && !has_fc3;
    int64_t experts = form.experts, size = form.hidden_size, width = form.width;
    const int64_t sizes[][3] = {[FC1] = {experts, has_both ? 2 * width : width, size},
                                [FC2] = {experts, size, width},
                                [FC3] = {experts, width, size}};
    ExpertLayer layers[COUNT(sizes)];
    const char *obstacle = obstacle_in_form(moe, form, has_fc3);
    for (int i = FC1; !obstacle && i <= (has_fc3 ? FC3 : FC2); i++)
        obstacle = read_expert_layer(rw, i, sizes[i], &layers[i]);
    if (obstacle)
        return obstacle;

    Value *x = input(moe, MOE_X);
    Routing routing = emit_routing(rw, form);
    Value *ids = emit_reshape(rw, routing.choices, DIMS(dim_of(-1)));
    Value *rows =
        emit_repeated_rows(rw, emit_reshape(rw, x, DIMS(dim_of(-1), dim_of(size))), form.k, size);
    Value *gate = emit_expert_layer(rw, &layers[FC1], rows, ids);
    Value *up = has_fc3 ? emit_expert_layer(rw, &layers[FC3], rows, ids) : NULL;
    if (has_both) {
        up = emit_part(rw, gate, 1, width);
        gate = emit_part(rw, gate, 0, width);
    }
    Value *results = emit_expert_layer(rw, &layers[FC2], emit_activation(rw, form, gate, up), ids);
    Value *y = emit_weighted_sum(rw, results, routing.shares, form.k, size);
    replace(output(moe, 0), x->type.rank == 2 ? y : APPLY(Reshape, y, APPLY(Shape, x)));
    return NULL;
}

static bool is_quantized_apart(const Rewriter *rw, const Node *moe)
{
    if (moe->op != OP_MoE)
        return false;
    ExpertsPlan plan = plan_moe(rw, moe);
    bool is_quantized = false;
    for (int i = FC1; i <= FC3; i++) {
        const Value *weight = view_weight_at(moe, i).data;
        is_quantized |= weight && encoding_for(rw, weight).format;
    }
    return is_quantized && (plan.obstacle || !target_has_all(&rw->settings->target, plan.needs));
}

void lower_moes(Rewriter *rw, bool lowers_all)
{
    EACH_GRAPH (graph, rw->model) {
        EACH_NODE (node, graph) {
            rw->root = node;
            if (is_moe(node->op) && (lowers_all || is_quantized_apart(rw, node)))
                lower_moe(rw);
        }
    }
}

bool mark_plain_experts(Rewriter *rw)
{
    if (provider_since(rw->settings->target.provider, CAN_QMOE_PLAIN_LAYOUT, NO_DTYPE) <=
        OLDEST_RUNTIME)
        return true;
    EACH_GRAPH (graph, rw->model)
        EACH_NODE (node, graph)
            if (leaves_layout_open(node) && moe_form(node).dtype == F32)
                set_attr(node, (Attr)INT(weights_prepacked, 0));
    return true;
}
