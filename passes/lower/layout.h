/* Short spellings of the layout operators that attention, RoPE and KV caches are lowered with. */
#pragma once

#include "engine/build.h"

/* As in Reshape, 0 copies a size and -1 takes the rest. */
static inline Value *emit_reshape_to(Rewriter *rw, Value *x, Int64s shape)
{
    return APPLY(Reshape, x, emit_ints(rw, shape));
}

static inline Value *emit_unsqueeze(Rewriter *rw, Value *x, Int64s axes)
{
    return emit_on_axes(rw, OP_Unsqueeze, x, axes, NO_ATTRS);
}

/* 0, 1, ..., end - 1 */
static inline Value *emit_range(Rewriter *rw, Value *end)
{
    return APPLY(Range, emit_scalar(rw, I64, 0), end, emit_scalar(rw, I64, 1));
}

static inline Value *emit_concat(Rewriter *rw, Values parts, int axis)
{
    return emit(rw, OP_Concat, parts, ATTRS(INT(axis, axis)));
}

/* [batch, new, heads * head_size] to [batch, heads, new, head_size]. `head_size` may be -1. */
static inline Value *emit_split_heads(Rewriter *rw, Value *x, int64_t heads, int64_t head_size)
{
    return emit_transpose(rw, emit_reshape_to(rw, x, INTS(0, 0, heads, head_size)),
                          INTS(0, 2, 1, 3));
}

/* The inverse of emit_split_heads(). */
static inline Value *emit_merge_heads(Rewriter *rw, Value *x)
{
    return emit_reshape_to(rw, emit_transpose(rw, x, INTS(0, 2, 1, 3)), INTS(0, 0, -1));
}

/* [batch, count]: for each row, the `count` indices from its start on. */
static inline Value *emit_slots_from(Rewriter *rw, Value *starts, Value *count)
{
    return APPLY(Add, emit_reshape_to(rw, starts, INTS(-1, 1)), emit_range(rw, count));
}

/* `x`, whose rank must be known, with one axis padded at its end to `length`. */
static inline Value *emit_pad_to(Rewriter *rw, Value *x, int axis, Value *length, double fill)
{
    int64_t at_end[2 * MAX_RANK] = {0};
    at_end[x->type.rank + axis] = 1;
    Value *missing = APPLY(Sub, length, emit_size_of(rw, x, axis));
    Value *pads = APPLY(
        Mul, emit_ints(rw, (Int64s){.at = at_end, .count = 2 * (size_t)x->type.rank}), missing);
    return APPLY(Pad, x, pads, emit_scalar(rw, x->type.dtype, fill));
}
