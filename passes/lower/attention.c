/* Lowers the standard's Attention. */
#include "passes/lower/core.h"
#include "passes/lower/layout.h"
#include "passes/lower/lowerings.h"
#include "weights/convert.h"

#include <math.h>

enum { SHORT_MASK_OPSET = 24 };

static int64_t heads_of(const Node *node, int operand, const char *attr)
{
    const Type *type = &input(node, operand)->type;
    return type->rank == 4 && dim_is_number(type->dims[1]) ? type->dims[1].constant
                                                           : attr_int(node, attr, 0);
}

/* The new tokens follow the past, or end where each row's valid keys do. */
static Value *emit_query_slots(Rewriter *rw, const Core *core)
{
    Value *past = input(rw->root, ATTENTION_PAST_KEY),
          *lengths = input(rw->root, ATTENTION_LENGTHS);
    Value *count = emit_size_of(rw, core->query, 2);
    Value *starts = past      ? emit_size_of(rw, past, 2)
                    : lengths ? APPLY(Sub, lengths, count)
                              : emit_ints(rw, INTS(0));
    return slots_from(rw, starts, count);
}

/* A mask that is shorter than the keys hides the rest. */
static Value *emit_full_mask(Rewriter *rw, const Core *core, Value *mask)
{
    if (opset_of(rw) < SHORT_MASK_OPSET || mask->type.rank < 1 ||
        (core->keys->type.rank == 4 && dim_equal(last_dim(mask), core->keys->type.dims[2])))
        return mask;
    return padded_to(rw, mask, mask->type.rank - 1, emit_size_of(rw, core->keys, 2),
                     mask->type.dtype == BOOL ? 0 : -INFINITY);
}

/* Returns whether a query may be left with no key. */
static bool add_masks(Rewriter *rw, Core *core)
{
    const Node *node = rw->root;
    Value *mask = input(node, ATTENTION_MASK), *lengths = input(node, ATTENTION_LENGTHS);
    int64_t before = attr_int(node, "left_window_size", -1);
    int64_t after = attr_int(node, "is_causal", 0) ? 0 : attr_int(node, "right_window_size", -1);
    if (before >= 0 || after >= 0)
        limit_sight(rw, core, emit_query_slots(rw, core), before, after);
    if (lengths) {
        Value *key_slots = count_to(rw, emit_size_of(rw, core->keys, 2));
        restrict_sight(rw, core, APPLY(Less, key_slots, reshaped(rw, lengths, INTS(-1, 1, 1, 1))));
    }
    if (mask && mask->type.dtype == BOOL)
        restrict_sight(rw, core, emit_full_mask(rw, core, mask));
    else if (mask)
        core->bias = emit_full_mask(rw, core, emit_cast(rw, mask, core->query->type.dtype));
    return mask || lengths || before >= 0;
}

/* A query that sees no key gives zeros. As on ONNX Runtime, the lowest float hides a key too. */
static Value *zero_empty_rows(Rewriter *rw, Core core, Value *y)
{
    Dtype dtype = core.query->type.dtype;
    if (core.bias)
        restrict_sight(rw, &core,
                       APPLY(Greater, core.bias, emit_scalar(rw, dtype, -largest_float(dtype))));
    Value *any =
        emit_on_axes(rw, OP_ReduceMax, emit_cast(rw, core.seen, dtype), INTS(-1), NO_ATTRS);
    return APPLY(Where, APPLY(Less, any, emit_scalar(rw, dtype, 1)), emit_scalar(rw, dtype, 0), y);
}

const char *lower_attention(Rewriter *rw)
{
    Node *node = rw->root;
    Core core = {.query = input(node, 0),
                 .keys = input(node, 1),
                 .values = input(node, 2),
                 .heads = heads_of(node, 0, "q_num_heads"),
                 .kv_heads = heads_of(node, 1, "kv_num_heads"),
                 .scale = attr_float(node, "scale", NAN),
                 .softcap = attr_float(node, "softcap", 0),
                 .softmax_dtype = (Dtype)attr_int(node, "softmax_precision", NO_DTYPE)};
    bool is_flat = core.query->type.rank == 3;
    Value *mask = input(node, ATTENTION_MASK), *past = input(node, ATTENTION_PAST_KEY);
    Dim size = is_flat ? dim_div(last_dim(core.query), dim_of(core.heads)) : last_dim(core.query);
    if (is_used(output(node, 3)))
        return "it gives its scores";
    if (!past != !input(node, ATTENTION_PAST_VALUE) || (past && input(node, ATTENTION_LENGTHS)))
        return "it has half a cache, or both a cache and valid lengths";
    if (core.kv_heads < 1 || core.heads < core.kv_heads || core.heads % core.kv_heads ||
        !dim_is_number(size) || !dim_is_number(last_dim(core.values)))
        return "its head counts and sizes are not known";
    if (core.values->type.dtype != core.query->type.dtype || (mask && !mask->type.dtype) ||
        (core.softmax_dtype && !dtype_is_float(core.softmax_dtype)))
        return "its values have another type than its queries, or a type is not known";
    core.size = size.constant;
    if (is_flat) {
        core.query = split_heads(rw, core.query, core.heads);
        core.keys = split_heads(rw, core.keys, core.kv_heads);
        core.values = split_heads(rw, core.values, core.kv_heads);
    }
    if (past) {
        core.keys = joined(rw, IN(past, core.keys), 2);
        core.values = joined(rw, IN(input(node, ATTENTION_PAST_VALUE), core.values), 2);
    }
    bool may_see_nothing = add_masks(rw, &core);
    Value *y = emit_core(rw, &core);
    y = may_see_nothing ? zero_empty_rows(rw, core, y) : y;
    replace_outputs(node, &core, is_flat ? join_heads(rw, y) : y);
    return NULL;
}
