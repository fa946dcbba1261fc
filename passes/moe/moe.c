/* The moe pass: a mixture of experts becomes com.microsoft's MoE. */
#include "passes/passes.h"

#include "model/constant.h"
#include "passes/moe/mixture.h"
#include "weights/rearrange.h"

#include <math.h>

/* Row 2i of the result is row i of the gate, and row 2i + 1 that of up. NULL without biases. */
static const Tensor *interleaved(Arena *arena, const Mixture *mixture, bool of_biases)
{
    const Part *gate = &mixture->gate, *up = &mixture->up;
    const Tensor *first = of_biases ? gate->stack.bias : gate->stack.weight;
    const Tensor *second = of_biases ? up->stack.bias : up->stack.weight;
    if (!first)
        return NULL;
    bool is_one_stack = gate->stack.product == up->stack.product && (!of_biases || first == second);
    int64_t *rows = NEW(arena, int64_t, 2 * (size_t)gate->count);
    for (int64_t i = 0; i < gate->count; i++) {
        rows[2 * i] = gate->first + i * gate->step;
        rows[2 * i + 1] = up->first + i * up->step + (is_one_stack ? 0 : first->dims[1]);
    }
    const Tensor *both =
        is_one_stack ? first
                     : tensor_concat(arena, LIST_OF(Tensors, const Tensor *, first, second), 1);
    return tensor_select(arena, both, 1, rows, 2 * gate->count);
}

static Value *emit_stack(Rewriter *rw, Stack stack, const char *suffix, const Tensor *tensor)
{
    if (!tensor)
        return NULL;
    if (tensor == constant_of(stack.source))
        return stack.source;
    const char *name = arena_printf(rw->arena, "%s_%s", stack.source->name, suffix);
    return emit_weight_beside(stack.source, name, tensor);
}

/* The operator always normalizes the shares, since it is wrong in several releases when it does
 * not. Their sum is multiplied in afterwards. */
static bool fuse_mixture(Rewriter *rw)
{
    Mixture mixture;
    if (rw->root->op == OP_MoE || rw->root->op == OP_QMoE)
        return already_done(rw);
    if (!read_gathered_mixture(rw, &mixture) || !is_routing_expressible(rw, &mixture) ||
        !supports(rw, CAN_MOE, mixture.down.weight->dtype))
        return false;
    Arena *arena = &rw->model->arena;
    Stack gate = mixture.gate.stack, down = mixture.down;
    SwiGlu swiglu = mixture.swiglu;
    Attrs attrs =
        ATTRS(INT(k, mixture.k), INT(normalize_routing_weights, 1), TEXT(activation_type, "swiglu"),
              INT(swiglu_fusion, 1), FLOAT(activation_alpha, swiglu.alpha),
              FLOAT(activation_beta, swiglu.beta), FLOAT(swiglu_limit, swiglu.limit));
    attrs.count -= isinf(swiglu.limit) ? 1 : 0;
    Value *x = emit_reshape(rw, mixture.x, DIMS(dim_of(-1), dim_of(down.weight->dims[1])));
    mixture.choices = emit_reshape(rw, mixture.choices, DIMS(dim_of(-1), dim_of(mixture.k)));
    mixture.shares = emit_reshape(rw, mixture.shares, DIMS(dim_of(-1), dim_of(mixture.k)));
    Value *logits = emit_router_logits(rw, &mixture);
    Value *fc1 = emit_stack(rw, gate, "interleaved", interleaved(arena, &mixture, false));
    Value *fc1_bias = emit_stack(rw, gate, "bias", interleaved(arena, &mixture, true));
    Value *fc2 = emit_stack(rw, down, "transposed", down.weight);
    Value *fc2_bias = emit_stack(rw, down, "bias", down.bias);
    Value *mean = emit(rw, OP_MoE, IN(x, logits, fc1, fc1_bias, fc2, fc2_bias), attrs);
    Value *y = APPLY(Mul, mean, emit_on_axes(rw, OP_ReduceSum, mixture.shares, INTS(1), NO_ATTRS));
    if (attr_int(rw->root, "keepdims", 1))
        y = emit_on_axes(rw, OP_Unsqueeze, y, INTS(1), NO_ATTRS);
    return replace(output(rw->root, 0), y);
}

bool fuse_mixtures(Rewriter *rw)
{
    apply_rule(rw, fuse_mixture);
    return true;
}
