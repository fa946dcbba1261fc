/* The choice of experts stays in the graph, and the operator is told its result. So any routing
 * works, and a tie goes the way that it did. Only a kernel that breaks ties as TopK does gets the
 * router's own logits, and only if ties are rare, so that the result also agrees on the CPU. */
#include "passes/moe/reader.h"

/* The logit of an expert that was not chosen, and that of a share of 0. With -inf, a token whose
 * shares are all 0 would get NaN. Both are below the logarithm of any positive f32. */
#define NOT_CHOSEN (-10000.0)
#define CHOSEN_IN_VAIN (-200.0)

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

bool is_routing_expressible(const Mixture *mixture)
{
    return !mixture->shares ||
           (!mixture->scales_input && (mixture->k == 1 || top_k_behind(mixture->choices)) &&
            is_never_negative(mixture->shares, LONGEST_ROUTING));
}

/* The input of a Softmax over the last axis, or NULL. */
static Value *softmax_input(Value *value)
{
    const Node *softmax = made_by(before_casts(value), OP_Softmax);
    bool is_old = model_opset(value->graph->model, "") < 13;
    return softmax && value->type.rank > 0 &&
                   axis_of((Call){.node = softmax}, is_old ? 1 : -1) == value->type.rank - 1
               ? before_casts(input(softmax, 0))
               : NULL;
}

/* x, for x / ReduceSum(x) over the last axis. Else the value itself. */
static Value *unnormalized(Value *value)
{
    const Node *div = made_by(before_casts(value), OP_Div);
    const Node *sum = div ? made_by(before_casts(input(div, 1)), OP_ReduceSum) : NULL;
    unsigned axes;
    return sum && before_casts(input(sum, 0)) == before_casts(input(div, 0)) &&
                   attr_int(sum, "keepdims", 1) && reduced_axes((Call){.node = sum}, &axes) &&
                   axes == axis_bit(value->type.rank - 1)
               ? input(div, 0)
               : value;
}

bool sums_to_one(Value *shares)
{
    return softmax_input(shares) || unnormalized(shares) != shares;
}

/* For a Softmax before or after the TopK, or NULL. */
static Value *own_logits(const Mixture *mixture)
{
    const Node *top = top_k_behind(mixture->choices);
    if (!top || !attr_int(top, "largest", 1) || !mixture->shares ||
        !dim_is(last_dim(input(top, 0)), expert_count(&mixture->experts)))
        return NULL;
    if (output(top, 0) && softmax_input(mixture->shares) == output(top, 0))
        return before_casts(input(top, 0));
    return before_casts(unnormalized(mixture->shares)) == output(top, 0)
               ? softmax_input(input(top, 0))
               : NULL;
}

/* False where the logits may always tie, as in a model that was upcycled from a dense one. */
static bool has_distinct_rows(Rewriter *rw, Value *logits)
{
    Reader reader = {.rw = rw};
    Stack router;
    if (!read_plain_linear(&reader, uncast(logits), &router))
        return false;
    Arena scratch = {0};
    Map rows = {.arena = &scratch};
    char *bytes = NEW(&scratch, char, router.weight->size);
    size_t size = tensor_box(router.weight).stride[1];
    bool are_distinct = succeeds(rw, tensor_load(router.weight, bytes, rw->err));
    for (char *row = bytes; are_distinct && row < bytes + router.weight->size; row += size) {
        void **slot = map_slot(&rows, row, size);
        are_distinct = !*slot;
        *slot = row;
    }
    arena_free(&scratch);
    return are_distinct;
}

Value *emit_router_logits(Rewriter *rw, const Mixture *mixture, Value *choices, Value *shares)
{
    Dtype dtype = mixture->experts.fc2.weight->dtype;
    int64_t experts = expert_count(&mixture->experts);
    Value *logits = own_logits(mixture);
    /* Logits of a wider type would tie more often once they are narrowed. */
    if (logits && logits->type.dtype == dtype &&
        target_can(&rw->settings->target, CAN_MOE_STABLE_TIES, dtype) &&
        has_distinct_rows(rw, logits) && rely_on(rw, CAN_MOE_STABLE_TIES, dtype))
        return logits->type.rank == 2 ? logits
                                      : emit_reshape(rw, logits, DIMS(dim_of(-1), dim_of(experts)));
    Value *chosen =
        shares ? APPLY(Max, APPLY(Log, shares), emit_scalar(rw, shares->type.dtype, CHOSEN_IN_VAIN))
               : APPLY(Expand, emit_scalar(rw, dtype, 0), APPLY(Shape, choices));
    Value *tokens = emit_slice(rw, APPLY(Shape, choices), 0, 0, 1);
    Value *shape =
        emit(rw, OP_Concat, IN(tokens, emit_ints(rw, INTS(experts))), ATTRS(INT(axis, 0)));
    Value *none = APPLY(Expand, emit_scalar(rw, dtype, NOT_CHOSEN), shape);
    return emit(rw, OP_ScatterElements, IN(none, choices, emit_cast(rw, chosen, dtype)),
                ATTRS(INT(axis, 1)));
}
