/* Lowers Gelu, and com.microsoft's Gelu, BiasGelu, FastGelu and QuickGelu. */
#include "passes/lower/lowerings.h"

#include "base/text.h"
#include "engine/opset.h"

#include <math.h>

/* x/2 * (1 + erf(x / sqrt(2))), or x/2 * (1 + tanh(sqrt(2/pi) * (x + 0.044715 x^3))) */
static Value *emit_gelu_formula(Rewriter *rw, Value *x, bool uses_tanh)
{
    Value *gate;
    if (uses_tanh) {
        Value *cube = APPLY(Mul, x, APPLY(Mul, x, x));
        Value *polynomial = APPLY(Add, x, emit_times(rw, cube, 0.044715));
        gate = APPLY(Tanh, emit_times(rw, polynomial, sqrt(2 / M_PI)));
    } else {
        gate = APPLY(Erf, emit_times(rw, x, M_SQRT1_2));
    }
    gate = APPLY(Add, gate, emit_scalar(rw, x->type.dtype, 1));
    return APPLY(Mul, emit_times(rw, x, 0.5), gate);
}

static Value *emit_activation(Rewriter *rw, const Node *node, Value *x)
{
    if (node->op == OP_QuickGelu)
        return APPLY(Mul, x, APPLY(Sigmoid, emit_times(rw, x, attr_float(node, "alpha", 1.702F))));
    bool uses_tanh =
        node->op == OP_FastGelu || equals(attr_string(node, "approximate", "none"), "tanh");
    if (node->op != OP_Gelu && opset_of(rw) >= OPSET_WITH_GELU &&
        target_can(&rw->settings->target, CAN_GELU, x->type.dtype))
        return emit(rw, OP_Gelu, IN(x), ATTRS(TEXT(approximate, uses_tanh ? "tanh" : "none")));
    return emit_gelu_formula(rw, x, uses_tanh);
}

const char *lower_activation(Rewriter *rw)
{
    Node *node = rw->root;
    Value *x = input(node, 0), *bias = input(node, 1);
    if (bias)
        x = APPLY(Add, x, bias);
    replace(output(node, 0), emit_activation(rw, node, x));
    return NULL;
}
