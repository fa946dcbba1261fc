/* The choice of experts stays in the graph, and the operator is told its result. So any routing
 * works, and a tie goes the way that it did: the operator's own TopK would break it otherwise. */
#include "passes/moe/mixture.h"

/* The logit of an expert that was not chosen. It is far below that of the least share. */
#define NOT_CHOSEN (-10000.0)
/* A share of 0 would have the logit -inf, and a token with only those would get NaN. */
#define LEAST_SHARE 1e-30

enum { LONGEST_ROUTING = 12 /* nodes from a Softmax or Sigmoid to a share */ };

static bool is_never_negative(const Value *value, int steps)
{
    double number;
    if (scalar_of(value, &number))
        return number >= 0;
    const Node *node = value->producer;
    if (!node || !steps || value != output(node, 0))
        return false;
    switch (node->op) {
    case OP_Exp:
    case OP_Relu:
    case OP_Sigmoid:
    case OP_Softmax:
    case OP_Softplus:
    case OP_Sqrt: return true;
    case OP_Add:
    case OP_Div:
    case OP_Mul:
        return is_never_negative(input(node, 0), steps - 1) &&
               is_never_negative(input(node, 1), steps - 1);
    case OP_Clip:
        return (!input(node, 2) || is_never_negative(input(node, 2), steps - 1)) &&
               attr_float(node, "max", 0) >= 0 && is_never_negative(input(node, 0), steps - 1);
    case OP_Where:
        return is_never_negative(input(node, 1), steps - 1) &&
               is_never_negative(input(node, 2), steps - 1);
    case OP_Cast:
        return dtype_is_float(value->type.dtype) && is_never_negative(input(node, 0), steps - 1);
    case OP_Expand:
    case OP_Gather:
    case OP_GatherElements:
    case OP_ReduceSum:
    case OP_Slice:
    case OP_TopK: return is_never_negative(input(node, 0), steps - 1);
    default: return op_is(node->op, RESHAPES) && is_never_negative(input(node, 0), steps - 1);
    }
}

bool is_routing_expressible(Rewriter *rw, const Mixture *mixture)
{
    const Node *top = made_by(mixture->choices, OP_TopK);
    if (mixture->k > 1 &&
        (!top || axis_of((Call){.node = top}, -1) != mixture->choices->type.rank - 1))
        return decline(rw, "its experts are not chosen by a TopK, so a token might get one twice");
    if (!is_never_negative(mixture->shares, LONGEST_ROUTING))
        return decline(rw, "its routing weights might be negative");
    return true;
}

Value *emit_router_logits(Rewriter *rw, const Mixture *mixture)
{
    Dtype dtype = mixture->shares->type.dtype;
    /* A column that is as long as the tokens, without asking for their number. */
    Value *first = emit_slice(rw, mixture->shares, 1, 0, 1);
    Value *none = APPLY(Expand, APPLY(Min, first, emit_scalar(rw, dtype, NOT_CHOSEN)),
                        emit_ints(rw, INTS(1, mixture->down.weight->dims[0])));
    Value *chosen = APPLY(Log, APPLY(Max, mixture->shares, emit_scalar(rw, dtype, LEAST_SHARE)));
    return emit(rw, OP_ScatterElements, IN(none, mixture->choices, chosen), ATTRS(INT(axis, 1)));
}
