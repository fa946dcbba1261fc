/* Lowerings of attention, and of the rotation and the cache update that go with it. */
#include "lower/lowerings.h"

#include "base/text.h"
#include "weights/convert.h"

#include <math.h>

static Value *reshaped(Rewriter *rw, Value *x, Int64s shape)
{
    return APPLY(Reshape, x, emit_ints(rw, shape));
}

static Value *unsqueezed(Rewriter *rw, Value *x, Int64s axes)
{
    return emit_on_axes(rw, OP_Unsqueeze, x, axes, NO_ATTRS);
}

static Value *count_to(Rewriter *rw, Value *end)
{
    return APPLY(Range, emit_scalar(rw, I64, 0), end, emit_scalar(rw, I64, 1));
}

static Value *joined(Rewriter *rw, Values parts, int axis)
{
    return emit(rw, OP_Concat, parts, ATTRS(INT(axis, axis)));
}

/* [batch, new, heads * size] to [batch, heads, new, size], and back. */
static Value *split_heads(Rewriter *rw, Value *x, int64_t heads)
{
    return emit_transpose(rw, reshaped(rw, x, INTS(0, 0, heads, -1)), INTS(0, 2, 1, 3));
}

static Value *join_heads(Rewriter *rw, Value *x)
{
    return reshaped(rw, emit_transpose(rw, x, INTS(0, 2, 1, 3)), INTS(0, 0, -1));
}

static Value *every_second(Rewriter *rw, Value *x, int64_t start, int64_t end)
{
    return APPLY(Slice, x, emit_ints(rw, INTS(start)), emit_ints(rw, INTS(end)),
                 emit_ints(rw, INTS(3)), emit_ints(rw, INTS(2)));
}

const char *lower_rotation(Rewriter *rw)
{
    Node *node = rw->root;
    bool is_ms = node->op == OP_MsRotaryEmbedding, interleaved = attr_int(node, "interleaved", 0);
    Value *x = input(node, 0), *rows = input(node, is_ms ? 1 : 3),
          *cos = input(node, is_ms ? 2 : 1), *sin = input(node, is_ms ? 3 : 2);
    int64_t half = last_dim(cos).constant, heads = attr_int(node, "num_heads", 0);
    int rank = x->type.rank;
    if (!dim_is_number(last_dim(cos)) || (rank != 3 && rank != 4) ||
        (rows && rows->type.rank != 2) || attr_float(node, "scale", 1) != 1 ||
        attr_int(node, "is_packed_batching", 0))
        return "its shapes are not known, or its positions are not [batch, new]";

    x = rank == 3 ? reshaped(rw, x, heads ? INTS(0, 0, heads, -1) : INTS(0, 0, -1, 2 * half)) : x;
    cos = unsqueezed(rw, rows ? APPLY(Gather, cos, rows) : cos, INTS(rank == 3 ? 2 : 1));
    sin = unsqueezed(rw, rows ? APPLY(Gather, sin, rows) : sin, INTS(rank == 3 ? 2 : 1));
    Value *a = interleaved ? every_second(rw, x, 0, 2 * half) : emit_slice(rw, x, 3, 0, half);
    Value *b =
        interleaved ? every_second(rw, x, 1, 2 * half) : emit_slice(rw, x, 3, half, 2 * half);
    Value *first = APPLY(Sub, APPLY(Mul, a, cos), APPLY(Mul, b, sin));
    Value *second = APPLY(Add, APPLY(Mul, b, cos), APPLY(Mul, a, sin));
    Value *y =
        interleaved
            ? reshaped(rw,
                       joined(rw,
                              IN(unsqueezed(rw, first, INTS(4)), unsqueezed(rw, second, INTS(4))),
                              4),
                       INTS(0, 0, 0, -1))
            : joined(rw, IN(first, second), 3);
    if (!dim_is(last_dim(x), 2 * half))
        y = joined(rw, IN(y, emit_slice(rw, x, 3, 2 * half, INT64_MAX)), 3);
    replace(output(node, 0), rank == 3 ? reshaped(rw, y, INTS(0, 0, -1)) : y);
    return NULL;
}

/* [batch, new]: the slots from each row's start on. */
static Value *slots_from(Rewriter *rw, Value *starts, Value *count)
{
    return APPLY(Add, reshaped(rw, starts, INTS(-1, 1)), count_to(rw, count));
}

static Value *scatter(Rewriter *rw, Value *cache, Value *fresh, Value *slots)
{
    Value *indices = APPLY(Expand, unsqueezed(rw, slots, INTS(1, 3)), APPLY(Shape, fresh));
    return emit(rw, OP_ScatterElements, IN(cache, indices, fresh), ATTRS(INT(axis, 2)));
}

const char *lower_scatter(Rewriter *rw)
{
    Node *node = rw->root;
    if (input(node, 0)->type.rank != 4 || axis_of((Call){node}, -2) != 2 ||
        !equals(attr_string(node, "mode", "linear"), "linear"))
        return "it is circular, or not along axis 2 of 4";
    Value *starts = input(node, 2) ? input(node, 2) : emit_ints(rw, INTS(0));
    replace(output(node, 0), scatter(rw, input(node, 0), input(node, 1),
                                     slots_from(rw, starts, emit_size_of(rw, input(node, 1), 2))));
    return NULL;
}

/* All operands are [batch, heads, tokens, size]. */
typedef struct Core {
    Value *query, *keys, *values;
    Value *bias, *seen, *sinks; /* optional */
    int64_t heads, kv_heads, size;
} Core;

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

static Value *emit_core(Rewriter *rw, const Core *core)
{
    Dtype dtype = core->query->type.dtype;
    double scale = attr_float(rw->root, "scale", 0), softcap = attr_float(rw->root, "softcap", 0);
    Value *query = APPLY(Mul, core->query,
                         emit_scalar(rw, dtype, scale != 0 ? scale : 1 / sqrt((double)core->size)));
    Value *scores =
        APPLY(MatMul, query, emit_transpose(rw, repeated(rw, core, core->keys), INTS(0, 1, 3, 2)));
    if (softcap != 0) {
        Value *cap = emit_scalar(rw, dtype, softcap);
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
    Value *weights = emit(rw, OP_Softmax, IN(scores), ATTRS(INT(axis, -1)));
    return APPLY(MatMul, core->sinks ? emit_slice(rw, weights, 3, 0, -1) : weights,
                 repeated(rw, core, core->values));
}

static int64_t heads_of(const Node *node, int operand, const char *attr)
{
    const Type *type = &input(node, operand)->type;
    return type->rank == 4 && dim_is_number(type->dims[1]) ? type->dims[1].constant
                                                           : attr_int(node, attr, 0);
}

static void replace_presents(Node *node, Value *keys, Value *values)
{
    if (is_used(output(node, 1)))
        replace(output(node, 1), keys);
    if (is_used(output(node, 2)))
        replace(output(node, 2), values);
}

const char *lower_attention(Rewriter *rw)
{
    Node *node = rw->root;
    Core core = {input(node, 0), input(node, 1), input(node, 2),
                 .heads = heads_of(node, 0, "q_num_heads"), heads_of(node, 1, "kv_num_heads")};
    bool is_flat = core.query->type.rank == 3;
    Value *mask = input(node, ATTENTION_MASK), *past = input(node, ATTENTION_PAST_KEY);
    Dim size = is_flat ? dim_div(last_dim(core.query), dim_of(core.heads)) : last_dim(core.query);
    if (input(node, ATTENTION_LENGTHS) || is_used(output(node, 3)) ||
        !past != !input(node, ATTENTION_PAST_VALUE))
        return "it takes valid lengths, or gives its scores";
    if (core.kv_heads < 1 || core.heads < core.kv_heads || !dim_is_number(size) ||
        !dim_is_number(last_dim(core.values)))
        return "its head counts and sizes are not known";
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
    if (attr_int(node, "is_causal", 0)) {
        Value *own = count_to(rw, emit_size_of(rw, core.query, 2));
        own = unsqueezed(rw, past ? APPLY(Add, own, emit_size_of(rw, past, 2)) : own, INTS(1));
        core.seen = APPLY(LessOrEqual, count_to(rw, emit_size_of(rw, core.keys, 2)), own);
    }
    if (mask && mask->type.dtype == BOOL)
        core.seen = core.seen ? APPLY(And, core.seen, mask) : mask;
    else
        core.bias = mask;
    Value *y = emit_core(rw, &core);
    y = is_flat ? join_heads(rw, y) : y;
    replace_presents(node, core.keys, core.values);
    replace(output(node, 0), y);
    return NULL;
}

/* Where GroupQueryAttention puts each row's new tokens: they end at its last slot, except in a
 * first call, which starts at 0. */
static Value *emit_starts(Rewriter *rw, const Node *gqa, Value *count)
{
    Value *last = reshaped(rw, emit_cast(rw, input(gqa, GQA_LAST_SLOTS), I64), INTS(-1));
    return APPLY(Max, APPLY(Sub, APPLY(Add, last, emit_scalar(rw, I64, 1)), count),
                 emit_scalar(rw, I64, 0));
}

static Value *emit_present(Rewriter *rw, Value *past, Value *fresh, Value *starts, Value *slots)
{
    if (dim_is_number(past->type.dims[2]) && opset_of(rw) >= 24)
        return target_can(&rw->settings->target, CAN_TENSOR_SCATTER, past->type.dtype)
                   ? APPLY(TensorScatter, past, fresh, starts)
                   : scatter(rw, past, fresh, slots);
    if (!dim_is_number(past->type.dims[2])) {
        Value *total = reshaped(rw, emit_cast(rw, input(rw->root, GQA_TOTAL), I64), INTS(1));
        Value *length = APPLY(Max, total, emit_size_of(rw, past, 2));
        past = APPLY(Slice, joined(rw, IN(past, fresh), 2), emit_ints(rw, INTS(0)), length,
                     emit_ints(rw, INTS(2)));
    }
    return scatter(rw, past, fresh, slots);
}

static void expand_gqa(Rewriter *rw, Core core)
{
    Node *gqa = rw->root;
    /* The operator's lengths have 32 bits, so a wider window hides no more. */
    int64_t window = MIN(attr_int(gqa, "local_window_size", -1), INT32_MAX);
    Value *count = emit_size_of(rw, input(gqa, GQA_QUERY), 1),
          *starts = emit_starts(rw, gqa, count), *slots = slots_from(rw, starts, count);
    Value *fresh[3];
    for (int i = 0; i < 3; i++)
        fresh[i] = emit_transpose(
            rw, reshaped(rw, input(gqa, i), INTS(0, 0, i ? core.kv_heads : core.heads, core.size)),
            INTS(0, 2, 1, 3));
    core.query = fresh[GQA_QUERY];
    core.keys = emit_present(rw, input(gqa, GQA_PAST_KEY), fresh[GQA_KEY], starts, slots);
    core.values = emit_present(rw, input(gqa, GQA_PAST_VALUE), fresh[GQA_VALUE], starts, slots);
    Value *distance =
        APPLY(Sub, unsqueezed(rw, slots, INTS(1, 3)), count_to(rw, emit_size_of(rw, core.keys, 2)));
    core.seen = APPLY(Greater, distance, emit_scalar(rw, I64, -1));
    if (window > 0)
        core.seen =
            APPLY(And, core.seen, APPLY(Less, distance, emit_scalar(rw, I64, (double)window)));
    Value *y = join_heads(rw, emit_core(rw, &core));
    replace_presents(gqa, core.keys, core.values);
    replace(output(gqa, 0), y);
}

static void move_norms_out(Rewriter *rw, const Core *core)
{
    Node *gqa = rw->root;
    for (int i = 0; i < 2; i++) {
        Value *heads = reshaped(rw, input(gqa, i), INTS(0, 0, -1, core->size));
        Value *normed = emit_rms_norm(rw, heads, input(gqa, GQA_QUERY_NORM + i),
                                      attr_float(gqa, "qk_norm_epsilon", 1e-6F));
        set_input(gqa, i, reshaped(rw, normed, INTS(0, 0, -1)));
    }
    remove_attr(gqa, "qk_norm_epsilon");
}

static void move_rotation_out(Rewriter *rw, const Core *core)
{
    Node *gqa = rw->root;
    Value *count = emit_size_of(rw, input(gqa, GQA_QUERY), 1), *cos = input(gqa, GQA_COS);
    Value *positions = input(gqa, GQA_POSITIONS)
                           ? input(gqa, GQA_POSITIONS)
                           : slots_from(rw, emit_starts(rw, gqa, count), count);
    for (int i = 0; i < 2; i++)
        set_input(gqa, i,
                  emit(rw, OP_MsRotaryEmbedding,
                       IN(input(gqa, i), positions, cos, input(gqa, GQA_SIN)),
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

/* One step at a time, from the outside in: the packing, the norms, the rotation, the operator. */
const char *lower_gqa(Rewriter *rw)
{
    Node *gqa = rw->root;
    Core core = {.bias = input(gqa, GQA_BIAS),
                 .sinks = input(gqa, GQA_SINK),
                 attr_int(gqa, "num_heads", 0),
                 attr_int(gqa, "kv_num_heads", 0)};
    Dim size = dim_div(last_dim(output(gqa, 0)), dim_of(core.heads));
    const Value *past = input(gqa, GQA_PAST_KEY);
    bool rotates = attr_int(gqa, "do_rotary", 0);
    core.size = size.constant;
    if (input(gqa, GQA_KEY_SCALE) || is_used(output(gqa, 3)) ||
        attr_int(gqa, "smooth_softmax", 0) || !attr_int(gqa, "causal", 1) ||
        attr_int(gqa, "sliding_window_cache", 0))
        return "it has a quantized or ring cache, gives its scores, or is smoothed or not causal";
    if (!dim_is_number(size) || core.kv_heads < 1 || !past || past->type.rank != 4 ||
        !input(gqa, GQA_PAST_VALUE) || input(gqa, GQA_PAST_VALUE)->type.rank != 4 ||
        !input(gqa, GQA_LAST_SLOTS) || !input(gqa, GQA_TOTAL) ||
        !input(gqa, GQA_KEY) != !input(gqa, GQA_VALUE) ||
        !input(gqa, GQA_QUERY_NORM) != !input(gqa, GQA_KEY_NORM) ||
        (rotates && (!input(gqa, GQA_COS) || !input(gqa, GQA_SIN) ||
                     !dim_is_number(last_dim(input(gqa, GQA_COS))))))
        return "its head size is not known, or it has no cache";

    if (!input(gqa, GQA_KEY)) {
        const Node *split = emit_split(
            rw, input(gqa, 0), -1,
            INTS(core.heads * core.size, core.kv_heads * core.size, core.kv_heads * core.size));
        for (int i = 0; i < 3; i++)
            set_input(gqa, i, output(split, i));
    } else if (input(gqa, GQA_QUERY_NORM)) {
        move_norms_out(rw, &core);
        omit_inputs(gqa, GQA_QUERY_NORM, GQA_KEY_NORM);
    } else if (rotates) {
        move_rotation_out(rw, &core);
        omit_inputs(gqa, GQA_COS, GQA_POSITIONS);
    } else {
        expand_gqa(rw, core);
    }
    return NULL;
}
