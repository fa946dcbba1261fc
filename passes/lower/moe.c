/* MoE with SwiGLU experts, as a lookup of each token's experts in the stacks of weights. */
#include "passes/lower/lowerings.h"

#include "base/text.h"

#include <math.h>

enum { X, ROUTER_LOGITS, FC1, FC1_BIAS, FC2, FC2_BIAS, FC3 };

/* Of `columns`, [n, k or 1, inputs, 1]. Gives [n, k, outputs, 1]. */
static Value *emit_linear(Rewriter *rw, Value *columns, Value *choices, int weight, int bias)
{
    Value *y = APPLY(MatMul, APPLY(Gather, input(rw->root, weight), choices), columns);
    if (!input(rw->root, bias))
        return y;
    Value *biases = APPLY(Gather, input(rw->root, bias), choices);
    return APPLY(Add, y, emit_on_axes(rw, OP_Unsqueeze, biases, INTS(3), NO_ATTRS));
}

static Value *emit_every_other(Rewriter *rw, Value *columns, int64_t first)
{
    return APPLY(Slice, columns, emit_ints(rw, INTS(first)), emit_ints(rw, INTS(INT64_MAX)),
                 emit_ints(rw, INTS(2)), emit_ints(rw, INTS(2)));
}

static Value *emit_swiglu(Rewriter *rw, Value *both)
{
    Dtype dtype = input(rw->root, X)->type.dtype;
    float limit = attr_float(rw->root, "swiglu_limit", INFINITY);
    float beta = attr_float(rw->root, "activation_beta", 0);
    Value *gate = emit_every_other(rw, both, 0), *up = emit_every_other(rw, both, 1);
    if (isfinite(limit)) {
        Value *high = emit_scalar(rw, dtype, limit);
        gate = APPLY(Min, gate, high);
        up = APPLY(Max, APPLY(Min, up, high), emit_scalar(rw, dtype, -limit));
    }
    Value *scaled = emit_times(rw, gate, attr_float(rw->root, "activation_alpha", 1));
    return APPLY(Mul, APPLY(Mul, gate, APPLY(Sigmoid, scaled)),
                 beta == 0 ? up : APPLY(Add, up, emit_scalar(rw, dtype, beta)));
}

const char *lower_moe(Rewriter *rw)
{
    const Node *moe = rw->root;
    Value *x = input(moe, X), *logits = input(moe, ROUTER_LOGITS);
    if (!equals(attr_string(moe, "activation_type", ""), "swiglu") ||
        attr_int(moe, "swiglu_fusion", 0) != 1 || input(moe, FC3) ||
        attr_int(moe, "swiglu_limit_after_activation", 0) || attr_int(moe, "use_sparse_mixer", 0))
        return "rewrite lowers only SwiGLU experts with interleaved gate and up, and a softmax "
               "router";
    const Tensor *fc1 = constant_of(input(moe, FC1)), *fc2 = constant_of(input(moe, FC2));
    if (!logits || logits->type.rank != 2 || !fc1 || !fc2 || fc1->rank != 3 || fc2->rank != 3 ||
        x->type.rank < 2 || !dim_is(last_dim(x), fc1->dims[2]) || fc2->dims[1] != fc1->dims[2] ||
        fc1->dims[1] != 2 * fc2->dims[2])
        return "its weights are not constant stacks of [outputs, inputs] that fit its input";

    bool normalizes = attr_int(moe, "normalize_routing_weights", 0) == 1;
    Value *scores = normalizes ? logits : emit(rw, OP_Softmax, IN(logits), ATTRS(INT(axis, 1)));
    /* In a tie the CPU's kernel takes the last expert, and TopK the first. */
    Value *last = emit_ints(rw, INTS(-1));
    Value *reversed = APPLY(Slice, scores, last, emit_ints(rw, INTS(INT64_MIN)), last, last);
    Node *top = emit_node(rw, OP_TopK, IN(reversed, emit_ints(rw, INTS(attr_int(moe, "k", 1)))),
                          NO_ATTRS, FIRST_OUTPUTS(2));
    Value *shares = output(top, 0);
    Value *choices = APPLY(Sub, emit_ints(rw, INTS(fc1->dims[0] - 1)), output(top, 1));
    if (normalizes)
        shares = emit(rw, OP_Softmax, IN(shares), ATTRS(INT(axis, 1)));

    Dim one = dim_of(1);
    Value *columns = emit_reshape(rw, x, DIMS(dim_of(-1), one, last_dim(x), one));
    Value *hidden = emit_swiglu(rw, emit_linear(rw, columns, choices, FC1, FC1_BIAS));
    Value *scaled = APPLY(Mul, emit_linear(rw, hidden, choices, FC2, FC2_BIAS),
                          emit_on_axes(rw, OP_Unsqueeze, shares, INTS(2, 3), NO_ATTRS));
    Value *y = emit_on_axes(rw, OP_ReduceSum, scaled, INTS(1, 3), ATTRS(INT(keepdims, 0)));
    replace(output(moe, 0), x->type.rank == 2 ? y : APPLY(Reshape, y, APPLY(Shape, x)));
    return NULL;
}
