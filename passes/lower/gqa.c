/* Lowers GroupQueryAttention, as far as the target needs. */
#include "base/text.h"
#include "passes/lower/core.h"
#include "passes/lower/layout.h"
#include "passes/lower/lowerings.h"

#include <math.h>

static bool appends(const Node *gqa)
{
    return !gqa_form(gqa).shares_cache;
}

static Value *as_vector(Rewriter *rw, Value *lengths)
{
    return reshaped(rw, emit_cast(rw, lengths, I64), INTS(-1));
}

/* Where each row's new tokens go: the real ones end at its last slot. Unless their number is given,
 * only a first call has padding, and that starts at 0. */
static Value *emit_starts(Rewriter *rw, const Node *gqa, Value *count)
{
    Value *real = input(gqa, GQA_QUERY_SEQLENS);
    Value *ends = APPLY(Add, as_vector(rw, input(gqa, GQA_SEQLENS_K)), emit_scalar(rw, I64, 1));
    return APPLY(Max, APPLY(Sub, ends, real ? as_vector(rw, real) : count),
                 emit_scalar(rw, I64, 0));
}

static Value *emit_present(Rewriter *rw, Value *past, Value *fresh, Value *starts, Value *slots)
{
    bool is_static = dim_is_number(past->type.dims[2]);
    if (is_static && opset_of(rw) >= 24 &&
        target_can(&rw->settings->target, CAN_TENSOR_SCATTER, past->type.dtype))
        return APPLY(TensorScatter, past, fresh, starts);
    if (!is_static) {
        Value *total = as_vector(rw, input(rw->root, GQA_TOTAL_SEQUENCE_LENGTH));
        Value *length = APPLY(Max, total, emit_size_of(rw, past, 2));
        /* With the number of real tokens, the total may be any upper bound. */
        past = input(rw->root, GQA_QUERY_SEQLENS)
                   ? padded_to(rw, past, 2, length, 0)
                   : APPLY(Slice, joined(rw, IN(past, fresh), 2), emit_ints(rw, INTS(0)), length,
                           emit_ints(rw, INTS(2)));
    }
    return emit_scatter(rw, past, fresh, slots, 2);
}

static Value *emit_heads(Rewriter *rw, Value *x, int64_t heads, int64_t size)
{
    return emit_transpose(rw, reshaped(rw, x, INTS(0, 0, heads, size)), INTS(0, 2, 1, 3));
}

static void expand_gqa(Rewriter *rw, Core core)
{
    Node *gqa = rw->root;
    Value *count = emit_size_of(rw, input(gqa, GQA_QUERY), 1),
          *starts = emit_starts(rw, gqa, count), *slots = slots_from(rw, starts, count);
    core.query = emit_heads(rw, input(gqa, GQA_QUERY), core.heads, core.size);
    core.keys = input(gqa, GQA_PAST_KEY);
    core.values = input(gqa, GQA_PAST_VALUE);
    if (appends(gqa)) {
        Value *keys = emit_heads(rw, input(gqa, GQA_KEY), core.kv_heads, core.size);
        Value *values = emit_heads(rw, input(gqa, GQA_VALUE), core.kv_heads, core.size);
        core.keys = emit_present(rw, core.keys, keys, starts, slots);
        core.values = emit_present(rw, core.values, values, starts, slots);
    }
    int64_t window = attr_int(gqa, "local_window_size", -1);
    limit_sight(rw, &core, slots, window > 0 ? window - 1 : -1, 0);
    /* Not even padded tokens see beyond their row's last slot. */
    Value *last = reshaped(rw, as_vector(rw, input(gqa, GQA_SEQLENS_K)), INTS(-1, 1, 1, 1));
    Value *key_slots = count_to(rw, emit_size_of(rw, core.keys, 2));
    restrict_sight(rw, &core, APPLY(LessOrEqual, key_slots, last));
    /* The bias covers the total length, and a cache may be longer. */
    if (core.bias)
        core.bias = padded_to(rw, core.bias, 3, emit_size_of(rw, core.keys, 2), 0);
    if (!core.sinks && attr_int(gqa, "smooth_softmax", 0) == 1)
        core.sinks = emit_scalar(rw, core.query->type.dtype, 0);
    replace_outputs(gqa, &core, join_heads(rw, emit_core(rw, &core)));
}

static void move_norms_out(Rewriter *rw, const Core *core)
{
    static const char *const epsilons[] = {
        [GQA_QUERY] = "q_norm_epsilon", [GQA_KEY] = "k_norm_epsilon"};
    Node *gqa = rw->root;
    float shared_epsilon = attr_float(gqa, "qk_norm_epsilon", 1e-6F);
    for (int i = GQA_QUERY; i <= (appends(gqa) ? GQA_KEY : GQA_QUERY); i++) {
        Value *heads = reshaped(rw, input(gqa, i), INTS(0, 0, -1, core->size));
        Value *normed = emit_rms_norm(rw, heads, input(gqa, GQA_QUERY_NORM + i),
                                      attr_float(gqa, epsilons[i], shared_epsilon));
        set_input(gqa, i, reshaped(rw, normed, INTS(0, 0, -1)));
    }
    remove_attr(gqa, "qk_norm_epsilon");
    remove_attr(gqa, epsilons[GQA_QUERY]);
    remove_attr(gqa, epsilons[GQA_KEY]);
}

/* Of the positions that a first call is given, only the very first counts. */
static Value *emit_positions(Rewriter *rw, const Node *gqa)
{
    Value *count = emit_size_of(rw, input(gqa, GQA_QUERY), 1),
          *given = input(gqa, GQA_POSITION_IDS);
    if (!given)
        return slots_from(rw, emit_starts(rw, gqa, count), count);
    if (input(gqa, GQA_QUERY_SEQLENS))
        return given;
    Value *is_first_call =
        APPLY(Equal, as_vector(rw, input(gqa, GQA_TOTAL_SEQUENCE_LENGTH)), count);
    Value *first = emit_slice(rw, as_vector(rw, given), 0, 0, 1);
    return APPLY(Where, is_first_call, slots_from(rw, first, count), given);
}

static void move_rope_out(Rewriter *rw, const Core *core)
{
    Node *gqa = rw->root;
    Value *positions = emit_positions(rw, gqa), *cos = input(gqa, GQA_COS_CACHE);
    for (int i = GQA_QUERY; i <= (appends(gqa) ? GQA_KEY : GQA_QUERY); i++)
        set_input(gqa, i,
                  emit(rw, OP_MsRotaryEmbedding,
                       IN(input(gqa, i), positions, cos, input(gqa, GQA_SIN_CACHE)),
                       ATTRS(INT(interleaved, attr_int(gqa, "rotary_interleaved", 0)),
                             INT(num_heads, i ? core->kv_heads : core->heads),
                             INT(rotary_embedding_dim, 2 * last_dim(cos).constant))));
    remove_attr(gqa, "do_rotary");
    remove_attr(gqa, "rotary_interleaved");
}

static void omit_inputs(Node *node, int first, int last)
{
    for (int i = first; i <= last && i < node->input_count; i++)
        set_input(node, i, NULL);
    while (!input(node, node->input_count - 1))
        remove_input(node, node->input_count - 1);
}

static bool has_rank_4(const Value *value)
{
    return value && value->type.rank == 4;
}

static const char *find_obstacle(const Node *gqa, Dim size)
{
    const Value *past = input(gqa, GQA_PAST_KEY), *cos = input(gqa, GQA_COS_CACHE);
    if (!has_rank_4(past) || !has_rank_4(input(gqa, GQA_PAST_VALUE)))
        return "it has no cache";
    if (input(gqa, GQA_KEY_SCALE) || input(gqa, GQA_VALUE_SCALE) ||
        !equals(attr_string(gqa, "k_quant_type", "NONE"), "NONE") ||
        !equals(attr_string(gqa, "v_quant_type", "NONE"), "NONE") ||
        past->type.dtype != input(gqa, GQA_QUERY)->type.dtype)
        return "it has a quantized cache";
    if (attr_int(gqa, "sliding_window_cache", 0))
        return "its cache holds only a window";
    if (is_used(output(gqa, 3)))
        return "it gives its scores";
    if (!attr_int(gqa, "causal", 1) || attr_int(gqa, "local_window_size", -1) == 0)
        return "it is not causal, or its window is empty";
    if (!input(gqa, GQA_SEQLENS_K) || !input(gqa, GQA_TOTAL_SEQUENCE_LENGTH) ||
        !input(gqa, GQA_KEY) != !input(gqa, GQA_VALUE) ||
        !input(gqa, GQA_QUERY_NORM) != !input(gqa, GQA_KEY_NORM))
        return "it lacks an input that it needs";
    if (!dim_is_number(size) || attr_int(gqa, "kv_num_heads", 0) < 1 ||
        (input(gqa, GQA_ATTENTION_BIAS) && !has_rank_4(input(gqa, GQA_ATTENTION_BIAS))) ||
        (attr_int(gqa, "do_rotary", 0) &&
         (!cos || !input(gqa, GQA_SIN_CACHE) || !dim_is_number(last_dim(cos)))))
        return "its head size, or the shape of its tables or bias, is not known";
    return NULL;
}

/* One step at a time, from the outside in: the packing, the norms, the rotation, the operator. */
const char *lower_gqa(Rewriter *rw)
{
    Node *gqa = rw->root;
    int64_t heads = attr_int(gqa, "num_heads", 0);
    Dim size = dim_div(last_dim(output(gqa, 0)), dim_of(heads));
    const char *obstacle = find_obstacle(gqa, size);
    if (obstacle)
        return obstacle;
    double scale = attr_float(gqa, "scale", 0);
    Core core = {.bias = input(gqa, GQA_ATTENTION_BIAS),
                 .sinks = input(gqa, GQA_HEAD_SINK),
                 .heads = heads,
                 .kv_heads = attr_int(gqa, "kv_num_heads", 0),
                 .size = size.constant,
                 .scale = scale != 0 ? scale : NAN,
                 .softcap = attr_float(gqa, "softcap", 0)};

    if (!input(gqa, GQA_KEY)) {
        const Node *split = emit_split(
            rw, input(gqa, 0), -1,
            INTS(core.heads * core.size, core.kv_heads * core.size, core.kv_heads * core.size));
        for (int i = 0; i < 3; i++)
            set_input(gqa, i, output(split, i));
    } else if (input(gqa, GQA_QUERY_NORM)) {
        move_norms_out(rw, &core);
        omit_inputs(gqa, GQA_QUERY_NORM, GQA_KEY_NORM);
    } else if (attr_int(gqa, "do_rotary", 0)) {
        move_rope_out(rw, &core);
        omit_inputs(gqa, GQA_COS_CACHE, GQA_POSITION_IDS);
    } else {
        expand_gqa(rw, core);
    }
    return NULL;
}
