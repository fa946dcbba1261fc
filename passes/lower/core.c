#include "passes/lower/core.h"

#include "passes/lower/layout.h"
#include "shapes/infer.h"
#include "weights/convert.h"

#include <math.h>

static Value *repeated(Rewriter *rw, const Core *core, Value *x)
{
    if (core->heads == core->kv_heads)
        return x;
    Value *copies = APPLY(Expand, unsqueezed(rw, x, INTS(2)),
                          emit_ints(rw, INTS(1, 1, core->heads / core->kv_heads, 1, 1)));
    return reshaped(
        rw, copies,
        INTS(0, core->heads, -1, dim_is_number(last_dim(x)) ? last_dim(x).constant : core->size));
}

Value *emit_core(Rewriter *rw, const Core *core)
{
    Dtype dtype = core->query->type.dtype;
    double scale = isnan(core->scale) ? 1 / sqrt((double)core->size) : core->scale;
    Value *query = APPLY(Mul, core->query, emit_scalar(rw, dtype, scale));
    Value *scores =
        APPLY(MatMul, query, emit_transpose(rw, repeated(rw, core, core->keys), INTS(0, 1, 3, 2)));
    if (core->softcap > 0) {
        Value *cap = emit_scalar(rw, dtype, core->softcap);
        scores = APPLY(Mul, APPLY(Tanh, APPLY(Div, scores, cap)), cap);
    }
    if (core->bias)
        scores = APPLY(Add, scores, core->bias);
    if (core->seen)
        scores = APPLY(Where, core->seen, scores, emit_scalar(rw, dtype, -largest_float(dtype)));
    if (core->sinks) {
        Value *column = APPLY(Shape, emit_slice(rw, scores, 3, 0, 1));
        scores = joined(
            rw, IN(scores, APPLY(Expand, reshaped(rw, core->sinks, INTS(-1, 1, 1)), column)), 3);
    }
    scores = core->softmax_dtype ? emit_cast(rw, scores, core->softmax_dtype) : scores;
    Value *weights = emit(rw, OP_Softmax, IN(scores), ATTRS(INT(axis, -1)));
    weights = core->softmax_dtype ? emit_cast(rw, weights, dtype) : weights;
    return APPLY(MatMul, core->sinks ? emit_slice(rw, weights, 3, 0, -1) : weights,
                 repeated(rw, core, core->values));
}

void restrict_sight(Rewriter *rw, Core *core, Value *seen)
{
    core->seen = core->seen ? APPLY(And, core->seen, seen) : seen;
}

void limit_sight(Rewriter *rw, Core *core, Value *slots, int64_t before, int64_t after)
{
    Value *distance = APPLY(Sub, unsqueezed(rw, slots, INTS(1, 3)),
                            count_to(rw, emit_size_of(rw, core->keys, 2)));
    /* No sequence outgrows 32 bits, so a wider window hides no more. */
    if (after >= 0)
        restrict_sight(
            rw, core,
            APPLY(Greater, distance, emit_scalar(rw, I64, -1.0 - (double)MIN(after, INT32_MAX))));
    if (before >= 0)
        restrict_sight(
            rw, core,
            APPLY(Less, distance, emit_scalar(rw, I64, 1.0 + (double)MIN(before, INT32_MAX - 1))));
}

void replace_outputs(Node *node, const Core *core, Value *result)
{
    if (is_used(output(node, 1)))
        replace(output(node, 1), core->keys);
    if (is_used(output(node, 2)))
        replace(output(node, 2), core->values);
    replace(output(node, 0), result);
}
