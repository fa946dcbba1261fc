/* A mixture as a MoE node, in one of two forms.
 *
 * The operator takes the tokens where it can express their routing. It always normalizes the
 * shares, since it is wrong in several releases when it does not, so their sum is multiplied in
 * afterwards. Otherwise it takes k rows for each token and one expert for each row, and the graph
 * weights and sums those. */
#include "passes/moe/mixture.h"

#include "engine/dispatch.h"
#include "shapes/infer.h"

#include <math.h>

static Value *emit_stack(Rewriter *rw, Stack stack, const char *suffix, const Tensor *tensor)
{
    Value *first = stack.sources.at[0];
    if (!tensor || tensor == constant_of(first))
        return tensor ? first : NULL;
    bool is_joined = stack.sources.count > 1;
    const char *name = first->slice ? first->derived_from->name : first->name;
    Value *value =
        emit_weight_beside(first, arena_printf(rw->arena, "%s_%s", name, suffix), tensor);
    if (is_joined)
        value->stacked_from = stack.sources;
    return value;
}

static Attrs attributes_for(Rewriter *rw, Activation activation, int64_t k)
{
    Attrs attrs = {0};
    PUSH(rw->arena, &attrs, (Attr)INT(k, k));
    PUSH(rw->arena, &attrs, (Attr)INT(normalize_routing_weights, 1));
    PUSH(rw->arena, &attrs, (Attr)TEXT(activation_type, activation_name(activation.kind)));
    if (is_gated(activation.kind))
        PUSH(rw->arena, &attrs, (Attr)INT(swiglu_fusion, SWIGLU_INTERLEAVED));
    if (activation.kind == ACTIVATION_SWIGLU) {
        PUSH(rw->arena, &attrs, (Attr)FLOAT(activation_alpha, activation.alpha));
        PUSH(rw->arena, &attrs, (Attr)FLOAT(activation_beta, activation.beta));
    }
    if (isfinite(activation.limit))
        PUSH(rw->arena, &attrs, (Attr)FLOAT(swiglu_limit, activation.limit));
    return attrs;
}

static Value *emit_operator(Rewriter *rw, const Experts *experts, Value *x, Value *logits,
                            int64_t k)
{
    Stack first = experts->fc1, second = experts->fc2;
    Value *fc1 = emit_stack(rw, first, "fc1", first.weight);
    Value *fc1_bias = emit_stack(rw, first, "fc1_bias", first.bias);
    Value *fc2 = emit_stack(rw, second, "fc2", second.weight);
    Value *fc2_bias = emit_stack(rw, second, "fc2_bias", second.bias);
    return emit(rw, OP_MoE, IN(x, logits, fc1, fc1_bias, fc2, fc2_bias),
                attributes_for(rw, experts->activation, k));
}

static Value *emit_matrix(Rewriter *rw, Value *x, int64_t columns)
{
    for (Value *each = x;; each = input(each->producer, 0)) {
        if (each->type.rank == 2 && dim_is(last_dim(each), columns))
            return each;
        if (!each->producer || !op_is(each->producer->op, RESHAPES))
            return emit_reshape(rw, x, DIMS(dim_of(-1), dim_of(columns)));
    }
}

static Value *emit_by_tokens(Rewriter *rw, const Mixture *mixture, Value *x, Value *shares)
{
    Value *choices = emit_matrix(rw, mixture->choices, mixture->k);
    Value *logits = emit_router_logits(rw, mixture, choices, shares);
    Value *mean = emit_operator(rw, &mixture->experts, x, logits, mixture->k);
    if (!shares || sums_to_one(mixture->shares))
        return mean;
    Value *sums = emit_on_axes(rw, OP_ReduceSum, shares, INTS(1), NO_ATTRS);
    return APPLY(Mul, mean, emit_cast(rw, sums, x->type.dtype));
}

static Value *emit_by_rows(Rewriter *rw, const Mixture *mixture, Value *x, Value *shares)
{
    int64_t k = mixture->k, size = hidden_size(&mixture->experts);
    Mixture of_rows = {.experts = mixture->experts, .choices = mixture->choices, .k = 1};
    Value *rows = emit_repeated_rows(rw, x, k, size);
    shares = emit_cast(rw, shares, x->type.dtype);
    if (!mixture->scales_input)
        return emit_weighted_sum(rw, emit_by_tokens(rw, &of_rows, rows, NULL), shares, k, size);
    Value *y = emit_by_tokens(rw, &of_rows, APPLY(Mul, rows, emit_matrix(rw, shares, 1)), NULL);
    if (k == 1)
        return y;
    y = emit_reshape(rw, y, DIMS(dim_of(-1), dim_of(k), dim_of(size)));
    return emit_on_axes(rw, OP_ReduceSum, y, INTS(1), ATTRS(INT(keepdims, 0)));
}

/* `y` is [n, hidden size]. The result has the shape of x, or one whose other axes are fixed or come
 * from the graph's inputs. */
static Value *emit_in_shape_of(Rewriter *rw, Value *y, const Value *result, Value *x)
{
    const Type *type = &result->type;
    if (type->rank == 2)
        return y;
    if (same_shape(result, x))
        return APPLY(Reshape, y, APPLY(Shape, x));
    Dims dims = {.at = arena_copy(rw->arena, type->dims, (size_t)type->rank, sizeof(Dim)),
                 .count = (size_t)type->rank};
    dims.at[0] = dim_of(-1);
    return emit_reshape(rw, y, dims);
}

void replace_by_moe(Rewriter *rw, Mixture mixture)
{
    Value *result = output(rw->root, 0);
    if (mixture.squash == OP_Sigmoid)
        mixture.shares = APPLY(Sigmoid, mixture.shares);
    else if (mixture.squash == OP_Softmax)
        mixture.shares = emit(rw, OP_Softmax, IN(mixture.shares), ATTRS(INT(axis, -1)));
    Value *x = emit_matrix(rw, mixture.x, hidden_size(&mixture.experts));
    Value *shares = mixture.shares ? emit_matrix(rw, mixture.shares, mixture.k) : NULL;
    Value *y =
        (is_routing_expressible(&mixture) ? emit_by_tokens : emit_by_rows)(rw, &mixture, x, shares);
    y = emit_in_shape_of(rw, emit_cast(rw, y, result->type.dtype), result, mixture.x);
    replace(result,
            mixture.addend ? APPLY(Add, emit_cast(rw, mixture.addend, result->type.dtype), y) : y);
}
