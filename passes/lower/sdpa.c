#include "passes/lower/sdpa.h"

#include "passes/lower/layout.h"
#include "shapes/infer.h"
#include "weights/convert.h"

#include <math.h>

/* Repeats each KV head for the query heads of its group. */
static Value *emit_repeat_kv(Rewriter *rw, const Sdpa *sdpa, Value *x)
{
    if (sdpa->heads == sdpa->kv_heads)
        return x;
    Value *groups = emit_unsqueeze(rw, x, INTS(2));
    Value *copies =
        APPLY(Expand, groups, emit_ints(rw, INTS(1, 1, sdpa->heads / sdpa->kv_heads, 1, 1)));
    /* Values may have another head size than queries and keys. */
    int64_t head_size = dim_is_number(last_dim(x)) ? last_dim(x).constant : sdpa->head_size;
    return emit_reshape_to(rw, copies, INTS(0, sdpa->heads, -1, head_size));
}

static Value *emit_scores(Rewriter *rw, const Sdpa *sdpa)
{
    Dtype dtype = sdpa->query->type.dtype;
    double scale = isnan(sdpa->scale) ? 1 / sqrt((double)sdpa->head_size) : sdpa->scale;
    Value *query = APPLY(Mul, sdpa->query, emit_scalar(rw, dtype, scale));
    Value *keys = emit_repeat_kv(rw, sdpa, sdpa->keys);
    Value *scores = APPLY(MatMul, query, emit_transpose(rw, keys, INTS(0, 1, 3, 2)));
    if (sdpa->softcap > 0) {
        Value *cap = emit_scalar(rw, dtype, sdpa->softcap);
        scores = APPLY(Mul, APPLY(Tanh, APPLY(Div, scores, cap)), cap);
    }
    if (sdpa->bias)
        scores = APPLY(Add, scores, sdpa->bias);
    if (sdpa->mask)
        scores = APPLY(Where, sdpa->mask, scores, emit_scalar(rw, dtype, -largest_float(dtype)));
    return scores;
}

/* The sinks take part in the Softmax as one more column, which is dropped after it. */
static Value *emit_probabilities(Rewriter *rw, const Sdpa *sdpa, Value *scores)
{
    if (sdpa->sinks) {
        Value *column_shape = emit_concat(
            rw,
            IN(emit_slice(rw, APPLY(Shape, sdpa->query), 0, 0, AXIS_LAST), emit_ints(rw, INTS(1))),
            0);
        Value *column =
            APPLY(Expand, emit_reshape_to(rw, sdpa->sinks, INTS(-1, 1, 1)), column_shape);
        scores = emit_concat(rw, IN(scores, column), AXIS_LAST);
    }
    if (sdpa->softmax_dtype)
        scores = emit_cast(rw, scores, sdpa->softmax_dtype);
    Value *probabilities = emit(rw, OP_Softmax, IN(scores), ATTRS(INT(axis, -1)));
    if (sdpa->softmax_dtype)
        probabilities = emit_cast(rw, probabilities, sdpa->query->type.dtype);
    return sdpa->sinks ? emit_slice(rw, probabilities, AXIS_LAST, 0, -1) : probabilities;
}

Value *emit_sdpa(Rewriter *rw, const Sdpa *sdpa)
{
    Value *probabilities = emit_probabilities(rw, sdpa, emit_scores(rw, sdpa));
    return APPLY(MatMul, probabilities, emit_repeat_kv(rw, sdpa, sdpa->values));
}

Value *emit_key_count(Rewriter *rw, const Sdpa *sdpa)
{
    return emit_size_of(rw, sdpa->keys, AXIS_TOKENS);
}

void add_mask(Rewriter *rw, Sdpa *sdpa, Value *mask)
{
    sdpa->mask = sdpa->mask ? APPLY(And, sdpa->mask, mask) : mask;
}

void add_window_mask(Rewriter *rw, Sdpa *sdpa, Value *slots, int64_t before, int64_t after)
{
    Value *query_slots = emit_unsqueeze(rw, slots, INTS(AXIS_HEADS, AXIS_LAST));
    Value *distance = APPLY(Sub, query_slots, emit_range(rw, emit_key_count(rw, sdpa)));
    /* No sequence outgrows 32 bits, so a wider window hides no more. */
    if (after >= 0) {
        Value *too_late = emit_scalar(rw, I64, -1.0 - (double)MIN(after, INT32_MAX));
        add_mask(rw, sdpa, APPLY(Greater, distance, too_late));
    }
    if (before >= 0) {
        Value *too_early = emit_scalar(rw, I64, 1.0 + (double)MIN(before, INT32_MAX - 1));
        add_mask(rw, sdpa, APPLY(Less, distance, too_early));
    }
}

void replace_outputs(Node *node, const Sdpa *sdpa, Value *result)
{
    if (is_used(output(node, OUTPUT_PRESENT_KEY)))
        replace(output(node, OUTPUT_PRESENT_KEY), sdpa->keys);
    if (is_used(output(node, OUTPUT_PRESENT_VALUE)))
        replace(output(node, OUTPUT_PRESENT_VALUE), sdpa->values);
    replace(output(node, 0), result);
}
