/* Lowers GroupQueryAttention, as far as the target needs. */
#include "base/text.h"
#include "engine/opset.h"
#include "passes/lower/layout.h"
#include "passes/lower/lowerings.h"
#include "passes/lower/sdpa.h"

#include <math.h>

/* One that shares another layer's KV cache has none. */
static bool has_new_keys(const Node *gqa)
{
    return !gqa_form(gqa).shares_cache;
}

static Value *emit_int64_vector(Rewriter *rw, Value *lengths)
{
    return emit_reshape_to(rw, emit_cast(rw, lengths, I64), INTS(-1));
}

/* The slot of each row's first new token. The real ones among them end at slot seqlens_k. Without
 * query_seqlens, only a prompt can be padded, and that starts at slot 0. */
static Value *emit_starts(Rewriter *rw, const Node *gqa, Value *count)
{
    Value *seqlens_k = emit_int64_vector(rw, input(gqa, GQA_SEQLENS_K));
    Value *ends = APPLY(Add, seqlens_k, emit_scalar(rw, I64, 1));
    if (input(gqa, GQA_QUERY_SEQLENS))
        count = emit_int64_vector(rw, input(gqa, GQA_QUERY_SEQLENS));
    Value *starts = APPLY(Sub, ends, count);
    return APPLY(Max, starts, emit_scalar(rw, I64, 0));
}

/* `past`, made as long as total_sequence_length if it is shorter. */
static Value *emit_grown_cache(Rewriter *rw, Value *past, Value *update)
{
    Value *total = emit_int64_vector(rw, input(rw->root, GQA_TOTAL_SEQUENCE_LENGTH));
    Value *length = APPLY(Max, total, emit_size_of(rw, past, AXIS_TOKENS));
    /* With query_seqlens, the total may be any upper bound. */
    if (input(rw->root, GQA_QUERY_SEQLENS))
        return emit_pad_to(rw, past, AXIS_TOKENS, length, 0);
    Value *longest = emit_concat(rw, IN(past, update), AXIS_TOKENS);
    return APPLY(Slice, longest, emit_ints(rw, INTS(0)), length, emit_ints(rw, INTS(AXIS_TOKENS)));
}

/* The cache with the new keys or values written at their slots. */
static Value *emit_present(Rewriter *rw, Value *past, Value *update, Value *starts, Value *slots)
{
    bool is_static = dim_is_number(past->type.dims[AXIS_TOKENS]);
    if (is_static && opset_of(rw) >= OPSET_WITH_TENSOR_SCATTER &&
        target_can(&rw->settings->target, CAN_TENSOR_SCATTER, past->type.dtype))
        return APPLY(TensorScatter, past, update, starts);
    Value *cache = is_static ? past : emit_grown_cache(rw, past, update);
    return emit_scatter(rw, cache, update, slots, AXIS_TOKENS);
}

/* The number of new tokens. The query is [batch, new, hidden]. */
static Value *emit_new_count(Rewriter *rw, const Node *gqa)
{
    return emit_size_of(rw, input(gqa, GQA_QUERY), 1);
}

static void expand_gqa(Rewriter *rw, Sdpa sdpa)
{
    Node *gqa = rw->root;
    Value *count = emit_new_count(rw, gqa);
    Value *starts = emit_starts(rw, gqa, count);
    Value *slots = emit_slots_from(rw, starts, count);
    sdpa.query = emit_split_heads(rw, input(gqa, GQA_QUERY), sdpa.heads, sdpa.head_size);
    sdpa.keys = input(gqa, GQA_PAST_KEY);
    sdpa.values = input(gqa, GQA_PAST_VALUE);
    if (has_new_keys(gqa)) {
        Value *keys = emit_split_heads(rw, input(gqa, GQA_KEY), sdpa.kv_heads, sdpa.head_size);
        Value *values = emit_split_heads(rw, input(gqa, GQA_VALUE), sdpa.kv_heads, sdpa.head_size);
        sdpa.keys = emit_present(rw, sdpa.keys, keys, starts, slots);
        sdpa.values = emit_present(rw, sdpa.values, values, starts, slots);
    }
    /* The window includes the query's own slot. */
    int64_t window = attr_int(gqa, "local_window_size", NO_LIMIT);
    add_window_mask(rw, &sdpa, slots, window > 0 ? window - 1 : NO_LIMIT, 0);
    /* Not even padding tokens attend beyond slot seqlens_k. */
    Value *last =
        emit_reshape_to(rw, emit_int64_vector(rw, input(gqa, GQA_SEQLENS_K)), INTS(-1, 1, 1, 1));
    Value *key_slots = emit_range(rw, emit_key_count(rw, &sdpa));
    add_mask(rw, &sdpa, APPLY(LessOrEqual, key_slots, last));
    /* The bias covers the total length, and a cache may be longer. */
    if (sdpa.bias)
        sdpa.bias = emit_pad_to(rw, sdpa.bias, AXIS_LAST, emit_key_count(rw, &sdpa), 0);
    /* smooth_softmax adds 1 to the denominator, as a sink of 0 does. */
    if (!sdpa.sinks && attr_int(gqa, "smooth_softmax", 0) == 1)
        sdpa.sinks = emit_scalar(rw, sdpa.query->type.dtype, 0);
    replace_outputs(gqa, &sdpa, emit_merge_heads(rw, emit_sdpa(rw, &sdpa)));
}

static void unpack_qkv(Rewriter *rw, const Sdpa *sdpa)
{
    Node *gqa = rw->root;
    int64_t q_width = sdpa->heads * sdpa->head_size, kv_width = sdpa->kv_heads * sdpa->head_size;
    const Node *split =
        emit_split(rw, input(gqa, GQA_QUERY), -1, INTS(q_width, kv_width, kv_width));
    for (int i = GQA_QUERY; i <= GQA_VALUE; i++)
        set_input(gqa, i, output(split, i));
}

static void move_norm_out(Rewriter *rw, const Sdpa *sdpa, int operand, int scale,
                          const char *epsilon_name)
{
    Node *gqa = rw->root;
    float epsilon = attr_float(gqa, epsilon_name, attr_float(gqa, "qk_norm_epsilon", 1e-6F));
    Value *heads = emit_reshape_to(rw, input(gqa, operand), INTS(0, 0, -1, sdpa->head_size));
    Value *normed = emit_rms_norm(rw, heads, input(gqa, scale), epsilon);
    set_input(gqa, operand, emit_reshape_to(rw, normed, INTS(0, 0, -1)));
}

static void move_norms_out(Rewriter *rw, const Sdpa *sdpa)
{
    Node *gqa = rw->root;
    move_norm_out(rw, sdpa, GQA_QUERY, GQA_QUERY_NORM, "q_norm_epsilon");
    if (has_new_keys(gqa))
        move_norm_out(rw, sdpa, GQA_KEY, GQA_KEY_NORM, "k_norm_epsilon");
    remove_attr(gqa, "qk_norm_epsilon");
    remove_attr(gqa, "q_norm_epsilon");
    remove_attr(gqa, "k_norm_epsilon");
}

/* The positions for RoPE. For a prompt, the kernel reads only the very first of position_ids, and
 * counts on from it. */
static Value *emit_positions(Rewriter *rw, const Node *gqa)
{
    Value *count = emit_new_count(rw, gqa);
    Value *given = input(gqa, GQA_POSITION_IDS);
    if (!given)
        return emit_slots_from(rw, emit_starts(rw, gqa, count), count);
    if (input(gqa, GQA_QUERY_SEQLENS))
        return given;
    Value *is_prompt =
        APPLY(Equal, emit_int64_vector(rw, input(gqa, GQA_TOTAL_SEQUENCE_LENGTH)), count);
    Value *first = emit_slice(rw, emit_int64_vector(rw, given), 0, 0, 1);
    return APPLY(Where, is_prompt, emit_slots_from(rw, first, count), given);
}

static void move_one_rope_out(Rewriter *rw, int operand, int64_t heads, Value *positions)
{
    Node *gqa = rw->root;
    Value *cos = input(gqa, GQA_COS_CACHE), *sin = input(gqa, GQA_SIN_CACHE);
    Attrs attrs =
        ATTRS(INT(interleaved, attr_int(gqa, "rotary_interleaved", 0)), INT(num_heads, heads),
              INT(rotary_embedding_dim, 2 * last_dim(cos).constant));
    set_input(gqa, operand,
              emit(rw, OP_MsRotaryEmbedding, IN(input(gqa, operand), positions, cos, sin), attrs));
}

static void move_rope_out(Rewriter *rw, const Sdpa *sdpa)
{
    Node *gqa = rw->root;
    Value *positions = emit_positions(rw, gqa);
    move_one_rope_out(rw, GQA_QUERY, sdpa->heads, positions);
    if (has_new_keys(gqa))
        move_one_rope_out(rw, GQA_KEY, sdpa->kv_heads, positions);
    remove_attr(gqa, "do_rotary");
    remove_attr(gqa, "rotary_interleaved");
}

static bool has_rank_4(const Value *value)
{
    return value && value->type.rank == 4;
}

static bool has_both_or_neither(const Node *node, int first, int second)
{
    return input(node, first) ? input(node, second) != NULL : input(node, second) == NULL;
}

static const char *find_obstacle(const Node *gqa, Dim head_size)
{
    const Value *past = input(gqa, GQA_PAST_KEY), *cos = input(gqa, GQA_COS_CACHE);
    if (!has_rank_4(past) || !has_rank_4(input(gqa, GQA_PAST_VALUE)))
        return "it has no KV cache";
    if (input(gqa, GQA_KEY_SCALE) || input(gqa, GQA_VALUE_SCALE) ||
        !equals(attr_string(gqa, "k_quant_type", "NONE"), "NONE") ||
        !equals(attr_string(gqa, "v_quant_type", "NONE"), "NONE") ||
        past->type.dtype != input(gqa, GQA_QUERY)->type.dtype)
        return "it has a quantized KV cache";
    if (attr_int(gqa, "sliding_window_cache", 0))
        return "its KV cache holds only a sliding window";
    if (is_used(output(gqa, OUTPUT_SCORES)))
        return "it also outputs its attention scores";
    if (!attr_int(gqa, "causal", 1) || attr_int(gqa, "local_window_size", NO_LIMIT) == 0)
        return "it is not causal, or its window is empty";
    if (!input(gqa, GQA_SEQLENS_K) || !input(gqa, GQA_TOTAL_SEQUENCE_LENGTH) ||
        !has_both_or_neither(gqa, GQA_KEY, GQA_VALUE) ||
        !has_both_or_neither(gqa, GQA_QUERY_NORM, GQA_KEY_NORM))
        return "it lacks an input that it needs";
    if (!dim_is_number(head_size) || attr_int(gqa, "kv_num_heads", 0) < 1 ||
        (input(gqa, GQA_ATTENTION_BIAS) && !has_rank_4(input(gqa, GQA_ATTENTION_BIAS))) ||
        (attr_int(gqa, "do_rotary", 0) &&
         (!cos || !input(gqa, GQA_SIN_CACHE) || !dim_is_number(last_dim(cos)))))
        return "its head size, or the shape of its RoPE tables or bias, is not known";
    return NULL;
}

/* Takes one step, from the outside in: packed QKV, the query and key norms, RoPE, and at last the
 * operator itself. The caller comes back for as long as the target cannot run what is left. */
const char *lower_gqa(Rewriter *rw)
{
    Node *gqa = rw->root;
    int64_t heads = attr_int(gqa, "num_heads", 0);
    Dim head_size = dim_div(last_dim(output(gqa, 0)), dim_of(heads));
    const char *obstacle = find_obstacle(gqa, head_size);
    if (obstacle)
        return obstacle;
    double scale = attr_float(gqa, "scale", 0);
    Sdpa sdpa = {.bias = input(gqa, GQA_ATTENTION_BIAS),
                 .sinks = input(gqa, GQA_HEAD_SINK),
                 .heads = heads,
                 .kv_heads = attr_int(gqa, "kv_num_heads", 0),
                 .head_size = head_size.constant,
                 .scale = scale != 0 ? scale : NAN,
                 .softcap = attr_float(gqa, "softcap", 0)};

    if (!input(gqa, GQA_KEY)) {
        unpack_qkv(rw, &sdpa);
    } else if (input(gqa, GQA_QUERY_NORM)) {
        move_norms_out(rw, &sdpa);
        omit_inputs(gqa, GQA_QUERY_NORM, GQA_KEY_NORM);
    } else if (attr_int(gqa, "do_rotary", 0)) {
        move_rope_out(rw, &sdpa);
        omit_inputs(gqa, GQA_COS_CACHE, GQA_POSITION_IDS);
    } else {
        expand_gqa(rw, sdpa);
    }
    return NULL;
}
