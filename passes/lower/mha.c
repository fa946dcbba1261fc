/* Lowers what ONNX Runtime's transformers optimizer makes of attention: com.microsoft's Attention
 * to a MatMul and a MultiHeadAttention, and that to plain attention. */
#include "passes/lower/layout.h"
#include "passes/lower/lowerings.h"
#include "passes/lower/sdpa.h"
#include "shapes/infer.h"
#include "weights/convert.h"

#include <math.h>

enum { QKV = 3, PACKED_AXIS = 3 /* that tells Q, K and V apart */ };

static bool has_rank(const Value *value, int rank)
{
    return value && value->type.rank == rank;
}

static Value *emit_unpacked(Rewriter *rw, Value *packed, int index)
{
    Value *heads =
        emit(rw, OP_Gather, IN(packed, emit_scalar(rw, I64, index)), ATTRS(INT(axis, PACKED_AXIS)));
    Dim width = dim_mul(dim_of(attr_int(rw->root, "num_heads", 0)), last_dim(packed));
    return emit_reshape_to(rw, heads, INTS(0, 0, dim_is_number(width) ? width.constant : -1));
}

/* The query holds Q, K and V, or else the key holds K and V. */
static const char *unpack(Rewriter *rw)
{
    Node *mha = rw->root;
    int first = input(mha, MHA_KEY) ? MHA_KEY : MHA_QUERY;
    Value *packed = input(mha, first);
    if (!has_rank(packed, MHA_PACKED_RANK))
        return "it lacks keys or values";
    for (int i = first; i <= MHA_VALUE; i++)
        set_input(mha, i, emit_unpacked(rw, packed, i - first));
    return NULL;
}

/* Of an operand that is [batch, tokens, heads * size] or [batch, heads, tokens, size]. */
static Dim head_size_of(const Value *x, int64_t heads)
{
    return has_rank(x, 3) ? dim_div(last_dim(x), dim_of(heads)) : last_dim(x);
}

static const char *find_obstacle(const Node *mha, int64_t heads)
{
    const Value *query = input(mha, MHA_QUERY), *keys = input(mha, MHA_KEY);
    const Value *values = input(mha, MHA_VALUE), *mask = input(mha, MHA_PADDING_MASK);
    bool has_past = input(mha, MHA_PAST_KEY);
    if (input(mha, MHA_PAST_LENGTH) || input(mha, MHA_CACHE_INDIRECTION))
        return "it updates its KV cache in place, or for a beam search";
    if (is_used(output(mha, OUTPUT_SCORES)))
        return "it also outputs its attention scores";
    if (heads < 1 || !has_rank(query, 3) || !(has_rank(keys, 3) || has_rank(keys, 4)) ||
        !has_rank(values, keys->type.rank) || !dim_is_number(head_size_of(query, heads)) ||
        !dim_is_number(head_size_of(values, heads)))
        return "its head count and sizes are not known";
    if (has_past != (input(mha, MHA_PAST_VALUE) != NULL) || (has_past && has_rank(keys, 4)))
        return "it has only one of past_key and past_value, or a past beside whole keys";
    if (mask && (mask->type.rank < 1 || mask->type.rank > 3))
        return "its padding mask is not known to have 1 to 3 axes";
    Dim surplus = has_rank(mask, 1) ? dim_sub(element_count(mask), query->type.dims[0]) : dim_of(0);
    if (dim_is_number(surplus) && surplus.constant != 0)
        return "its padding mask holds more than a length for each row";
    if (attr_int(mha, "unidirectional", 0) && !dim_is(query->type.dims[1], 1) &&
        !dim_equal(query->type.dims[1], keys->type.dims[keys->type.rank - 2]))
        return "it is causal, and not known to have a new key for each query";
    return NULL;
}

/* The bias holds Q's, K's and V's one after the other. An operand that is split into heads has had
 * its own added. */
static void read_operands(Rewriter *rw, Sdpa *sdpa)
{
    const Node *mha = rw->root;
    Value **operands[QKV] = {&sdpa->query, &sdpa->keys, &sdpa->values};
    Value *bias = input(mha, MHA_BIAS);
    for (int i = 0; i < QKV; i++) {
        Value *x = input(mha, i);
        int64_t size = i == MHA_VALUE ? head_size_of(x, sdpa->heads).constant : sdpa->head_size;
        int64_t start = i * sdpa->heads * sdpa->head_size;
        if (has_rank(x, 3) && bias)
            x = APPLY(Add, x, emit_slice(rw, bias, 0, start, start + sdpa->heads * size));
        if (has_rank(x, 3))
            x = emit_split_heads(rw, x, sdpa->heads, size);
        Value *past = i == MHA_QUERY ? NULL : input(mha, MHA_PAST_KEY + i - MHA_KEY);
        *operands[i] = past ? emit_concat(rw, IN(past, x), AXIS_TOKENS) : x;
    }
}

/* A vector has each row's length. One of any other size has more in it, and fails the Reshape. */
static Value *emit_real_keys(Rewriter *rw, const Sdpa *sdpa, Value *mask)
{
    mask = emit_cast(rw, mask, I64);
    if (has_rank(mask, 1)) {
        Value *batch = emit_slice(rw, APPLY(Shape, input(rw->root, MHA_QUERY)), 0, 0, 1);
        Value *shape = emit_concat(rw, IN(batch, emit_ints(rw, INTS(1, 1, 1))), 0);
        return APPLY(Less, emit_range(rw, emit_key_count(rw, sdpa)), APPLY(Reshape, mask, shape));
    }
    Value *is_real = APPLY(Greater, mask, emit_scalar(rw, I64, 0));
    return emit_unsqueeze(rw, is_real, has_rank(mask, 2) ? INTS(1, 2) : INTS(1));
}

/* As on the CPU, padding only lowers a score by mask_filter_value. */
static void add_masks(Rewriter *rw, Sdpa *sdpa)
{
    const Node *mha = rw->root;
    Value *mask = input(mha, MHA_PADDING_MASK), *past = input(mha, MHA_PAST_KEY);
    Dtype dtype = sdpa->query->type.dtype;
    if (mask) {
        double filter = fmax(attr_float(mha, "mask_filter_value", -10000), -largest_float(dtype));
        Value *bias = APPLY(Where, emit_real_keys(rw, sdpa, mask), emit_scalar(rw, dtype, 0),
                            emit_scalar(rw, dtype, filter));
        sdpa->bias = sdpa->bias ? APPLY(Add, sdpa->bias, bias) : bias;
    }
    if (attr_int(mha, "unidirectional", 0) && !dim_is(sdpa->query->type.dims[AXIS_TOKENS], 1)) {
        Value *start = past ? emit_size_of(rw, past, AXIS_TOKENS) : emit_ints(rw, INTS(0));
        Value *count = emit_size_of(rw, sdpa->query, AXIS_TOKENS);
        add_window_mask(rw, sdpa, emit_slots_from(rw, start, count), NO_LIMIT, 0);
    }
}

/* Takes one step. The caller comes back if the target cannot run what is left. */
const char *lower_mha(Rewriter *rw)
{
    Node *mha = rw->root;
    if (!input(mha, MHA_VALUE))
        return unpack(rw);
    int64_t heads = attr_int(mha, "num_heads", 0);
    const char *obstacle = find_obstacle(mha, heads);
    if (obstacle)
        return obstacle;
    double scale = attr_float(mha, "scale", 0);
    Sdpa sdpa = {.bias = input(mha, MHA_ATTENTION_BIAS),
                 .heads = heads,
                 .kv_heads = heads,
                 .head_size = head_size_of(input(mha, MHA_QUERY), heads).constant,
                 .scale = scale != 0 ? scale : NAN};
    read_operands(rw, &sdpa);
    add_masks(rw, &sdpa);
    replace_outputs(mha, &sdpa, emit_merge_heads(rw, emit_sdpa(rw, &sdpa)));
    return NULL;
}

static Attrs attrs_for_mha(Rewriter *rw)
{
    Attrs attrs = {0};
    EACH (attr, rw->root->attrs)
        if (op_knows_attr(OP_MultiHeadAttention, attr->name))
            PUSH(rw->arena, &attrs, *attr);
    return attrs;
}

/* Its past and present are [2, batch, heads, tokens, size]. */
const char *lower_ms_attention(Rewriter *rw)
{
    enum { PRESENT = 1 };
    Node *node = rw->root;
    Value *weight = input(node, MS_ATTENTION_WEIGHT), *past = input(node, MS_ATTENTION_PAST);
    Value *bias = input(node, MS_ATTENTION_BIAS), *mask = input(node, MS_ATTENTION_PADDING_MASK);
    const Attr *widths = find_attr(node, "qkv_hidden_sizes", ATTR_INTS);
    if (attr_int(node, "do_rotary", 0) || attr_int(node, "past_present_share_buffer", 0) ||
        input(node, MS_ATTENTION_PAST_LENGTH))
        return "it applies RoPE, or updates its KV cache in place";
    if (!has_rank(weight, 2) || !dim_is_number(last_dim(output(node, 0))) ||
        (mask && (mask->type.rank < 1 || mask->type.rank > 3)))
        return "the shape of its weight is not known, or its mask does not have 1 to 3 axes";
    int64_t width = last_dim(output(node, 0)).constant;
    Value *all = APPLY(MatMul, input(node, MS_ATTENTION_X), weight);
    const Node *split =
        emit_split(rw, bias ? APPLY(Add, all, bias) : all, -1,
                   widths && widths->count == QKV ? INTS(widths->ints[0], widths->ints[1], width)
                                                  : INTS(width, width, width));
    Value *in[MHA_PAST_VALUE + 1] = {
        output(split, 0), output(split, 1), output(split, 2), [MHA_PADDING_MASK] = mask,
        [MHA_ATTENTION_BIAS] = input(node, MS_ATTENTION_ATTENTION_BIAS)};
    for (int i = 0; past && i < 2; i++)
        in[MHA_PAST_KEY + i] = APPLY(Gather, past, emit_scalar(rw, I64, i));
    bool has_present = past || is_used(output(node, PRESENT));
    const Node *mha = emit_node(rw, OP_MultiHeadAttention, (Values){.at = in, .count = COUNT(in)},
                                attrs_for_mha(rw), FIRST_OUTPUTS(has_present ? QKV : 1));
    if (is_used(output(node, PRESENT)))
        replace(output(node, PRESENT),
                emit_concat(rw,
                            IN(emit_unsqueeze(rw, output(mha, OUTPUT_PRESENT_KEY), INTS(0)),
                               emit_unsqueeze(rw, output(mha, OUTPUT_PRESENT_VALUE), INTS(0))),
                            0));
    replace(output(node, 0), output(mha, 0));
    return NULL;
}
