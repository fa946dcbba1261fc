/* Lowers the Attention operator of the ONNX standard. */
#include "passes/lower/layout.h"
#include "passes/lower/lowerings.h"
#include "passes/lower/sdpa.h"
#include "weights/convert.h"

#include <math.h>

/* ATTENTION_NONPAD_KV_SEQLEN is nonpad_kv_seqlen. */
enum { ATTENTION_QUERY, ATTENTION_KEY, ATTENTION_VALUE };
/* From this opset on, attn_mask may be shorter than the keys. */
enum { OPSET_WITH_SHORT_MASKS = 24 };

static int64_t head_count(const Node *node, int operand, const char *attr)
{
    const Type *type = &input(node, operand)->type;
    if (type->rank == 4 && dim_is_number(type->dims[AXIS_HEADS]))
        return type->dims[AXIS_HEADS].constant;
    return attr_int(node, attr, 0);
}

/* The queries follow the past, or end where each row's valid keys do. */
static Value *emit_query_slots(Rewriter *rw, const Sdpa *sdpa)
{
    Value *past = input(rw->root, ATTENTION_PAST_KEY);
    Value *lengths = input(rw->root, ATTENTION_NONPAD_KV_SEQLEN);
    Value *count = emit_size_of(rw, sdpa->query, AXIS_TOKENS);
    if (past)
        return emit_slots_from(rw, emit_size_of(rw, past, AXIS_TOKENS), count);
    if (lengths)
        return emit_slots_from(rw, APPLY(Sub, lengths, count), count);
    return emit_slots_from(rw, emit_ints(rw, INTS(0)), count);
}

/* A mask that is shorter than the keys hides the rest. */
static Value *emit_full_mask(Rewriter *rw, const Sdpa *sdpa, Value *mask)
{
    const Type *keys = &sdpa->keys->type;
    if (opset_of(rw) < OPSET_WITH_SHORT_MASKS || mask->type.rank < 1 ||
        (keys->rank == 4 && dim_equal(last_dim(mask), keys->dims[AXIS_TOKENS])))
        return mask;
    double hidden = mask->type.dtype == BOOL ? 0 : -INFINITY;
    return emit_pad_to(rw, mask, mask->type.rank - 1, emit_key_count(rw, sdpa), hidden);
}

/* Returns whether they may leave a query with no key. */
static bool add_masks(Rewriter *rw, Sdpa *sdpa)
{
    const Node *node = rw->root;
    Value *mask = input(node, ATTENTION_MASK), *lengths = input(node, ATTENTION_NONPAD_KV_SEQLEN);
    int64_t before = attr_int(node, "left_window_size", NO_LIMIT);
    int64_t after =
        attr_int(node, "is_causal", 0) ? 0 : attr_int(node, "right_window_size", NO_LIMIT);
    if (before >= 0 || after >= 0)
        add_window_mask(rw, sdpa, emit_query_slots(rw, sdpa), before, after);
    if (lengths) {
        Value *key_slots = emit_range(rw, emit_key_count(rw, sdpa));
        add_mask(rw, sdpa, APPLY(Less, key_slots, emit_reshape_to(rw, lengths, INTS(-1, 1, 1, 1))));
    }
    if (mask && mask->type.dtype == BOOL)
        add_mask(rw, sdpa, emit_full_mask(rw, sdpa, mask));
    else if (mask)
        sdpa->bias = emit_full_mask(rw, sdpa, emit_cast(rw, mask, sdpa->query->type.dtype));
    return mask || lengths || before >= 0;
}

/* A query that attends to no key gives zeros. As on ONNX Runtime, a bias of the lowest float hides
 * a key too. */
static Value *zero_masked_rows(Rewriter *rw, Sdpa sdpa, Value *y)
{
    Dtype dtype = sdpa.query->type.dtype;
    if (sdpa.bias)
        add_mask(rw, &sdpa,
                 APPLY(Greater, sdpa.bias, emit_scalar(rw, dtype, -largest_float(dtype))));
    Value *has_key =
        emit_on_axes(rw, OP_ReduceMax, emit_cast(rw, sdpa.mask, dtype), INTS(-1), NO_ATTRS);
    Value *has_no_key = APPLY(Less, has_key, emit_scalar(rw, dtype, 1));
    return APPLY(Where, has_no_key, emit_scalar(rw, dtype, 0), y);
}

static const char *find_obstacle(const Node *node, const Sdpa *sdpa, Dim head_size)
{
    const Value *mask = input(node, ATTENTION_MASK);
    bool has_past_key = input(node, ATTENTION_PAST_KEY) != NULL;
    bool has_past_value = input(node, ATTENTION_PAST_VALUE) != NULL;
    if (is_used(output(node, OUTPUT_SCORES)))
        return "it also outputs its attention scores";
    if (has_past_key != has_past_value || (has_past_key && input(node, ATTENTION_NONPAD_KV_SEQLEN)))
        return "it has only one of past_key and past_value, or both a KV cache and "
               "nonpad_kv_seqlen";
    if (sdpa->kv_heads < 1 || sdpa->heads < sdpa->kv_heads || sdpa->heads % sdpa->kv_heads != 0 ||
        !dim_is_number(head_size) || !dim_is_number(last_dim(sdpa->values)))
        return "its head counts and sizes are not known";
    if (sdpa->values->type.dtype != sdpa->query->type.dtype || (mask && !mask->type.dtype) ||
        (sdpa->softmax_dtype && !dtype_is_float(sdpa->softmax_dtype)))
        return "its values have another type than its queries, or a type is not known";
    return NULL;
}

const char *lower_attention(Rewriter *rw)
{
    Node *node = rw->root;
    Sdpa sdpa = {.query = input(node, ATTENTION_QUERY),
                 .keys = input(node, ATTENTION_KEY),
                 .values = input(node, ATTENTION_VALUE),
                 .heads = head_count(node, ATTENTION_QUERY, "q_num_heads"),
                 .kv_heads = head_count(node, ATTENTION_KEY, "kv_num_heads"),
                 .scale = attr_float(node, "scale", NAN),
                 .softcap = attr_float(node, "softcap", 0),
                 .softmax_dtype = (Dtype)attr_int(node, "softmax_precision", NO_DTYPE)};
    bool has_merged_heads = sdpa.query->type.rank == 3;
    Dim head_size = last_dim(sdpa.query);
    if (has_merged_heads)
        head_size = dim_div(head_size, dim_of(sdpa.heads));
    const char *obstacle = find_obstacle(node, &sdpa, head_size);
    if (obstacle)
        return obstacle;

    sdpa.head_size = head_size.constant;
    if (has_merged_heads) {
        sdpa.query = emit_split_heads(rw, sdpa.query, sdpa.heads, -1);
        sdpa.keys = emit_split_heads(rw, sdpa.keys, sdpa.kv_heads, -1);
        sdpa.values = emit_split_heads(rw, sdpa.values, sdpa.kv_heads, -1);
    }
    if (input(node, ATTENTION_PAST_KEY)) {
        sdpa.keys = emit_concat(rw, IN(input(node, ATTENTION_PAST_KEY), sdpa.keys), AXIS_TOKENS);
        sdpa.values =
            emit_concat(rw, IN(input(node, ATTENTION_PAST_VALUE), sdpa.values), AXIS_TOKENS);
    }
    bool may_mask_whole_rows = add_masks(rw, &sdpa);
    Value *y = emit_sdpa(rw, &sdpa);
    if (may_mask_whole_rows)
        y = zero_masked_rows(rw, sdpa, y);
    replace_outputs(node, &sdpa, has_merged_heads ? emit_merge_heads(rw, y) : y);
    return NULL;
}
