/* The gelu and silu passes. */
#include "passes/passes.h"

#include "engine/build.h"
#include "engine/opset.h"
#include "engine/pattern.h"

#include <math.h>
#include <string.h>

/* A constant of shape [1] broadcasts a scalar x to a vector, which the fused operator would not. */
static bool keeps_rank(Rewriter *rw, const Value *x)
{
    return x->type.rank != 0 || output(rw->root, 0)->type.rank == 0;
}

/* x/2 * (1 + erf(x / sqrt(2)))                        =>  Gelu(x)
 * x/2 * (1 + tanh(sqrt(2/pi) * (x + 0.044715 x^3)))   =>  Gelu<approximate = "tanh">(x) */
static bool fuse_gelu(Rewriter *rw)
{
    if (rw->root->op == OP_Gelu || rw->root->op == OP_MsGelu || rw->root->op == OP_FastGelu)
        return already_done(rw);
    Pat *x = ANY(), *half = EQ(0.5), *c = EQ(0.044715), *k = EQ(sqrt(2 / M_PI));
    Pat *exact = OP(Erf, EITHER(OP(Div, x, EQ(M_SQRT2)), OP(Mul, x, EQ(M_SQRT1_2))));
    Pat *cube = EITHER(OP(Pow, x, EQ(3)), OP(Mul, x, OP(Mul, x, x)));
    Pat *expanded = OP(Mul, k, OP(Add, x, OP(Mul, c, cube)));
    Pat *factored = OP(Mul, OP(Mul, k, x), OP(Add, EQ(1), OP(Mul, OP(Mul, c, x), x)));
    Pat *gate = OP(Add, EITHER(exact, OP(Tanh, EITHER(expanded, factored))), EQ(1));
    if (!match(rw, EITHER(OP(Mul, OP(Mul, x, gate), half), OP(Mul, OP(Mul, x, half), gate),
                          OP(Mul, OP(Mul, gate, half), x))) ||
        !keeps_rank(rw, x->value))
        return false;

    Dtype dtype = x->value->type.dtype;
    Value *result = output(rw->root, 0);
    bool uses_tanh = !exact->value;
    bool is_standard =
        opset_of(rw) >= OPSET_WITH_GELU && target_gains(&rw->settings->target, CAN_GELU, dtype);
    Capability capability = is_standard ? CAN_GELU : CAN_MS_GELU;
    if (!gains_from(rw, capability, dtype) ||
        !supports_all(rw, gelu_needs(capability, uses_tanh, x->value)))
        return false;
    if (is_standard)
        return replace(result, emit(rw, OP_Gelu, IN(x->value),
                                    ATTRS(TEXT(approximate, uses_tanh ? "tanh" : "none"))));
    return replace(result, emit(rw, uses_tanh ? OP_FastGelu : OP_MsGelu, IN(x->value), NO_ATTRS));
}

/* x * sigmoid(alpha * x)  =>  QuickGelu<alpha>(x) */
static bool fuse_silu(Rewriter *rw)
{
    if (rw->root->op == OP_QuickGelu)
        return already_done(rw);
    Pat *x = ANY(), *alpha = SCALAR();
    if (!match(rw, OP(Mul, x, OP(Sigmoid, EITHER(x, OP(Mul, x, alpha))))) ||
        !keeps_rank(rw, x->value) || !gains_from(rw, CAN_MS_GELU, x->value->type.dtype))
        return false;
    return replace(output(rw->root, 0),
                   emit(rw, OP_QuickGelu, IN(x->value),
                        ATTRS(FLOAT(alpha, alpha->value ? alpha->number : 1))));
}

bool fuse_gelus(Rewriter *rw)
{
    apply_rule(rw, fuse_gelu);
    return true;
}

bool fuse_silus(Rewriter *rw)
{
    apply_rule(rw, fuse_silu);
    return true;
}
