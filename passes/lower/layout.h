/* Short spellings of the layout operators that attention, RoPE and KV caches are lowered with. */
#pragma once

#include "engine/build.h"

static inline Value *reshaped(Rewriter *rw, Value *x, Int64s shape)
{
    return APPLY(Reshape, x, emit_ints(rw, shape));
}

static inline Value *unsqueezed(Rewriter *rw, Value *x, Int64s axes)
{
    return emit_on_axes(rw, OP_Unsqueeze, x, axes, NO_ATTRS);
}

static inline Value *count_to(Rewriter *rw, Value *end)
{
    return APPLY(Range, emit_scalar(rw, I64, 0), end, emit_scalar(rw, I64, 1));
}

static inline Value *joined(Rewriter *rw, Values parts, int axis)
{
    return emit(rw, OP_Concat, parts, ATTRS(INT(axis, axis)));
}

/* [batch, new, heads * size] to [batch, heads, new, size], and back. */
static inline Value *split_heads(Rewriter *rw, Value *x, int64_t heads)
{
    return emit_transpose(rw, reshaped(rw, x, INTS(0, 0, heads, -1)), INTS(0, 2, 1, 3));
}

static inline Value *join_heads(Rewriter *rw, Value *x)
{
    return reshaped(rw, emit_transpose(rw, x, INTS(0, 2, 1, 3)), INTS(0, 0, -1));
}

/* [batch, new]: the slots from each row's start on. */
static inline Value *slots_from(Rewriter *rw, Value *starts, Value *count)
{
    return APPLY(Add, reshaped(rw, starts, INTS(-1, 1)), count_to(rw, count));
}

/* `x`, whose rank must be known, with one axis filled up to `length`. */
static inline Value *padded_to(Rewriter *rw, Value *x, int axis, Value *length, double fill)
{
    int64_t at_end[2 * MAX_RANK] = {0};
    at_end[x->type.rank + axis] = 1;
    Value *missing = APPLY(Sub, length, emit_size_of(rw, x, axis));
    Value *pads = APPLY(
        Mul, emit_ints(rw, (Int64s){.at = at_end, .count = 2 * (size_t)x->type.rank}), missing);
    return APPLY(Pad, x, pads, emit_scalar(rw, x->type.dtype, fill));
}
